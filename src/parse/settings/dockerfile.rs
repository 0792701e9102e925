//! Dockerfiles: what the container's environment will hold.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::lexer::{Lexer, Word};
use super::{Found, Text, is_recorded, shell};
use crate::model::{Setting, SyntaxErrorKind};

pub fn read(text: Text, found: &mut Found) -> Result<()> {
    let mut stage = Stage::default();
    for (line, instruction) in instructions(text) {
        let (keyword, rest) = instruction.split_once([' ', '\t', '\\']).unwrap_or((&instruction, ""));
        let rest = text.part(line, rest);
        match keyword.to_ascii_uppercase().as_str() {
            "FROM" => stage.begin(rest.body, found),
            "ENV" => env(rest, found)?.into_iter().for_each(|setting| stage.set(setting, found)),
            "ARG" => stage.arguments.extend(assignments(rest, &Lexer::plain_words(rest)?)),
            "RUN" => shell::read_build_step(rest, found),
            "CMD" | "ENTRYPOINT" => start_command(rest, found),
            _ => {}
        }
    }
    let after_dollars = text.body.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
    let used: HashSet<_> =
        after_dollars.flat_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect();
    for argument in stage.arguments.into_iter().filter(|argument| !used.contains(argument.name.as_str())) {
        found.error(SyntaxErrorKind::BuildTimeOnly, &argument.name, argument.source, argument.text.as_deref());
    }
    Ok(())
}

#[derive(Default)]
struct Stage {
    names: HashSet<String>,
    /// Indices into what was found.
    environment: HashMap<String, usize>,
    arguments: Vec<Setting>,
}

impl Stage {
    /// A stage that does not build on an earlier one starts with none of its environment.
    fn begin(&mut self, from: &str, found: &mut Found) {
        let mut words = from.split_whitespace().filter(|word| !word.starts_with("--")).map(str::to_lowercase);
        if !words.next().is_some_and(|base| self.names.contains(&base)) {
            std::mem::take(&mut self.environment).into_values().for_each(|index| shadow(found, index));
        }
        self.names.extend(words.nth(1));
    }

    fn set(&mut self, setting: Setting, found: &mut Found) {
        let name = setting.name.clone();
        if let Some(replaced) = found.set(setting).and_then(|index| self.environment.insert(name, index)) {
            shadow(found, replaced);
        }
    }
}

fn shadow(found: &mut Found, index: usize) {
    if let Some(setting) = found.settings.get_mut(index) {
        setting.shadowed = true;
    }
}

/// Each instruction with its first line's number, and with its line breaks, so that its words keep theirs.
fn instructions(text: Text) -> Vec<(usize, String)> {
    let is_comment = |line: &str| line.is_empty() || line.starts_with('#');
    let mut lines = (text.first_line..).zip(text.body.lines().map(str::trim));
    let mut instructions = Vec::new();
    while let Some((number, first)) = lines.find(|(_, line)| !is_comment(line)) {
        let mut instruction = first.to_owned();
        while instruction.ends_with('\\')
            && let Some((_, line)) = lines.next()
        {
            instruction.extend(["\n ", if is_comment(line) { "\\" } else { line }]);
        }
        if let Some(delimiter) = delimiter(&instruction).map(str::to_owned) {
            let body = lines.by_ref().map(|(_, line)| line).take_while(|&line| line != delimiter);
            instruction.extend(body.flat_map(|line| ["\n", line]));
        }
        instructions.push((number, instruction));
    }
    instructions
}

/// Of a here-document.
fn delimiter(instruction: &str) -> Option<&str> {
    let after = instruction.split_whitespace().find_map(|word| word.strip_prefix("<<"))?;
    Some(after.trim_matches(['-', '"', '\''])).filter(|name| name.starts_with(char::is_alphabetic))
}

fn assignments(text: Text, words: &[Word]) -> Vec<Setting> {
    words.iter().filter_map(|word| word.setting(text, &word.value)).collect()
}

fn env(text: Text, found: &mut Found) -> Result<Vec<Setting>> {
    let words = Lexer::plain_words(text)?;
    let Some((first, rest)) = words.split_first() else { return Ok(Vec::new()) };
    if !first.value.contains('=') {
        // The old form, `ENV NAME the rest of the line`.
        let value = rest.iter().map(|word| word.value.as_str()).collect::<Vec<_>>().join(" ");
        if value.starts_with("= ") && is_recorded(&first.value) {
            let written = format!("{} =", first.raw);
            found.error(SyntaxErrorKind::BlankAroundEquals, &first.value, text.place(first.line), Some(&written));
            return Ok(Vec::new());
        }
        let whole = Word { computed: rest.iter().any(|word| word.computed), ..first.clone() };
        return Ok(whole.setting(text, &format!("{}={value}", first.value)).into_iter().collect());
    }
    let settings = assignments(text, &words);
    if let (Some(stray), Some(setting)) = (rest.iter().find(|word| !word.value.contains('=')), settings.first()) {
        let shown = if matches!(stray.raw, "ENV" | "#") { stray.raw } else { "..." };
        let quoted = format!("ENV {} {shown}", setting.text.as_deref().unwrap_or_default());
        found.error(SyntaxErrorKind::StrayWord, &setting.name, text.place(stray.line), Some(&quoted));
    }
    Ok(settings)
}

fn start_command(text: Text, found: &mut Found) {
    let quote = |word: &String| format!("'{}' ", word.replace('\'', r"'\''"));
    let listed = serde_json::from_str::<Vec<String>>(&text.body.replace("\\\n", ""));
    let script = listed.map_or(text.body.into(), |words| words.iter().map(quote).collect::<String>());
    // Docker does not check this text either.
    let _ = shell::read(text.part(text.first_line, &script), found);
}
