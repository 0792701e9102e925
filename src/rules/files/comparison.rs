//! A topology file beside the machine that it is meant for.

use super::MAX_SNIPPETS;
use super::topo_stale::RULE;
use crate::model::{BusId, Facts, Finding, Nic, PciTree, Role, Severity, Snippet};
use crate::parse::topology::{self, Document, Element, Span};

pub struct FileAndMachine<'a> {
    pub facts: &'a Facts,
    pub path: &'a str,
    pub document: &'a Document<'a>,
    pub machine: PciTree,
    /// The ports that NCCL would use.
    pub ports: Vec<&'a Nic>,
}

/// A place in the file, and what is wrong there.
pub type Mark = (Span, String);

impl<'a> FileAndMachine<'a> {
    /// The file's `pci` elements that have a bus id.
    pub fn entries(&self) -> impl Iterator<Item = (BusId, &'a Element<'a>)> {
        self.document.named("pci").filter_map(|pci| Some((pci.bus_id()?, pci)))
    }

    pub fn entry(&self, id: BusId) -> Option<&'a Element<'a>> {
        self.entries().find(|&(own, _)| own == id).map(|(_, pci)| pci)
    }

    /// NCCL finds a `net` by its name, wherever it stands.
    pub fn net(&self, name: &str) -> Option<&'a Element<'a>> {
        self.document.named("net").find(|net| net.get("name") == Some(name))
    }

    /// What the machine has at this address, if it is a GPU, an RDMA adapter or a bridge above one.
    pub fn role_here(&self, id: BusId) -> Option<Role> {
        let device = self.facts.pci_device(id);
        if device.is_some_and(|device| device.is_gpu()) || self.facts.gpus.iter().any(|gpu| gpu.bus_id == Some(id)) {
            Some(Role::Gpu)
        } else if self.facts.nics.iter().any(|nic| nic.bus_id == Some(id)) {
            Some(Role::Nic)
        } else {
            device.map(|device| if device.is_bridge() { Role::Switch } else { Role::Other })
        }
    }

    /// `None` if there is nothing to mark.
    pub fn warn(&self, message: String, marks: Vec<Mark>) -> Option<Finding> {
        const MAX_CITED: usize = 16;
        let snippets = marks.iter().map(|(span, label)| topology::snippet(self.path, self.document.text, span, label));
        let add = |finding: Finding, snippet: Snippet| {
            let is_new = finding.snippets.iter().all(|shown| shown.label != snippet.label);
            if is_new && finding.snippets.len() < MAX_SNIPPETS {
                finding.showing(snippet)
            } else {
                finding.citing([snippet.place])
            }
        };
        (!marks.is_empty()).then(|| snippets.take(MAX_CITED).fold(RULE.finding(Severity::Warn, message), add))
    }
}
