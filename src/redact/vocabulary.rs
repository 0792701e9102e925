//! The words that a bundle holds anyway, and that are never replaced.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::Value;

use crate::analysis::gpu_model;
use crate::model::{JSON_SCHEMA, Node, RuleId};

/// A name such as `root`, `gpu` or `12` identifies nobody, and replacing it would wreck the evidence.
pub fn tells_something(name: &str) -> bool {
    static VOCABULARY: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
        let mut terms =
            String::from("localhost root rank nvidia ubuntu unknown environment users home nic pair config log logs ");
        // The rules read a GPU's model from its name.
        terms.extend(gpu_model::names().map(|name| format!("{name} ")));
        terms += "tesla geforce rtx sxm nvl dgx hgx vm ";
        terms.extend(RuleId::known().map(|id| format!("{id} ")));
        add_terms(&JSON_SCHEMA.parse().expect("it is valid"), &mut terms);
        let words = terms.split([' ', '-', '_']).chain(terms.split(' '));
        words.map(str::to_ascii_lowercase).collect()
    });
    let part_of_a_number = name.len() <= 2 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
        || name.len() <= 5 && name.bytes().all(|byte| byte.is_ascii_digit());
    let is_placeholder = [Node::UNNAMED, Node::ALL_HOSTS].contains(&name);
    name.len() > 1 && !part_of_a_number && !is_placeholder && !VOCABULARY.contains(name)
}

/// The schema's field names and fixed values.
fn add_terms(schema: &Value, terms: &mut String) {
    match schema {
        Value::String(term) => *terms += &format!("{term} "),
        Value::Array(items) => items.iter().for_each(|item| add_terms(item, terms)),
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(name, _)| *name != "description") {
                *terms += &format!("{name} ");
                add_terms(value, terms);
            }
        }
        _ => {}
    }
}
