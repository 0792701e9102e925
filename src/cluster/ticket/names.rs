//! Keeps the other nodes, and so their faults, out of one node's ticket.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::model::Finding;

const ANOTHER: &str = "another node";
/// These stand for the names while a text is rewritten.
const OWN: &str = "\u{e000}";
const OTHER: &str = "\u{e001}";

static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w+-]+(\.[\w+-]+)*").expect("a valid pattern"));
static LIST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"[{OWN}{OTHER}]((, [{OWN}{OTHER}])+( and \d+ more)?)?")).expect("a valid pattern")
});

pub struct Names<'a> {
    own: &'a str,
    others: HashSet<&'a str>,
}

impl<'a> Names<'a> {
    pub fn new(own: &'a str, all: impl Iterator<Item = &'a str>) -> Self {
        // A name that is a number cannot be told from a figure.
        Self { own, others: all.filter(|&name| name != own && name.parse::<f64>().is_err()).collect() }
    }

    fn mark(&self, text: &str) -> String {
        let marked = WORD.replace_all(text, |word: &Captures| match &word[0] {
            word if word == self.own => OWN.to_owned(),
            word if self.others.contains(word) => OTHER.to_owned(),
            word => word.to_owned(),
        });
        marked.into_owned()
    }

    /// A list of nodes that holds this one shrinks to it. So does the first list, if `is_listed` says it was cut short.
    fn unmark(&self, marked: &str, mut is_listed: bool) -> String {
        let text = LIST.replace_all(marked, |list: &Captures| match &list[0] {
            list if list.contains(OWN) || list.ends_with("more") && std::mem::take(&mut is_listed) => self.own,
            OTHER => ANOTHER,
            _ => "other nodes",
        });
        text.into_owned()
    }

    pub fn hide(&self, text: &str) -> String {
        self.unmark(&self.mark(text), false)
    }

    /// `is_shared` tells that the finding is about other nodes too. Its lines on those alone are left out.
    pub fn hide_in(&self, finding: &mut Finding, is_shared: bool) {
        let message = self.mark(&finding.message);
        finding.message = self.unmark(&message, is_shared && !message.contains(OWN));
        let lines = finding.details.iter().map(|line| self.mark(line));
        let own = lines.filter(|line| !is_shared || line.contains(OWN) || !line.contains(OTHER));
        finding.details = own.map(|line| self.unmark(&line, false)).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_of_other_nodes_go() {
        let names = Names::new("n1", ["n1", "n10", "n2", "7"].into_iter());
        assert_eq!(names.hide("between n1 and n10."), "between n1 and another node.");
        assert_eq!(names.hide("n2, n1 and 9 more dropped out"), "n1 dropped out");
        assert_eq!(names.hide("while n2, n10 gave 7 GB/s on n20"), "while other nodes gave 7 GB/s on n20");

        let details = vec!["n2: a fault".into(), "n1: a fault".into()];
        let mut finding = Finding { message: "n2, n10 and 3 more: old".into(), details, ..Finding::default() };
        names.hide_in(&mut finding, true);
        assert_eq!((&*finding.message, &finding.details[..]), ("n1: old", &["n1: a fault".to_owned()][..]));
    }
}
