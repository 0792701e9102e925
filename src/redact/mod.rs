//! Replaces what identifies a site with pseudonyms, and leaves alone what the rules judge.

mod addresses;
mod names;
mod paths;
mod pseudonym;
mod ranges;
mod vocabulary;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
pub use names::Kind;
use names::Names;
use pseudonym::Key;
use serde_json::Value;

use crate::model::{Bundle, Redaction};

/// Fields whose values can pass for addresses, as BIOS 1.4.0.2 does.
const VERSION_FIELDS: [&str; 4] = ["version", "bios", "firmware", "kernel"];

pub struct Redactor {
    level: Redaction,
    key: Key,
    names: Names,
    /// Versions and serial numbers.
    not_addresses: BTreeSet<String>,
}

impl Redactor {
    /// The same `secret` gives the same pseudonyms. Without it they cannot be checked against guesses.
    pub fn new(level: Redaction, secret: &str) -> Self {
        Self { level, key: Key::new(secret), names: Names::default(), not_addresses: BTreeSet::new() }
    }

    pub fn learn(&mut self, kind: Kind, name: &str) {
        match kind {
            Kind::Serial if self.level != Redaction::All => drop(self.not_addresses.insert(name.into())),
            _ => self.names.add(&self.key, kind, name),
        }
    }

    pub fn learn_file(&mut self, path: &str) {
        self.names.add_file(&self.key, path);
    }

    /// A line of progress, a log line or an error message.
    pub fn text(&mut self, text: &str) -> String {
        self.learn_from_text(text);
        self.replace(text)
    }

    /// It walks the JSON, not the types, so that a field added to the model cannot be forgotten.
    pub fn bundle(&mut self, bundle: &Bundle) -> Result<Bundle> {
        let mut json = serde_json::to_value(bundle)?;
        // Files come first, since a node may be named after one.
        self.learn_files(&json, "");
        self.learn_from_arguments(&bundle.request.command_line);
        self.learn_from(&json, "");
        self.rewrite(&mut json);
        let mut redacted = crate::parse::bundle::from_json(&json).context("cannot redact the bundle")?;
        redacted.redacted = bundle.redacted.max(Some(self.level));
        Ok(redacted)
    }

    pub fn learn_from_arguments(&mut self, arguments: &[String]) {
        paths::inputs(arguments).into_iter().for_each(|path| self.learn_file(path));
        arguments.windows(2).for_each(|flag_and_value| self.learn_from_text(&flag_and_value.join("=")));
    }

    pub fn learn_from_text(&mut self, text: &str) {
        for (kind, name) in names::mentioned_in(text) {
            self.learn(kind, name);
        }
        ranges::mentioned_in(text).iter().for_each(|name| self.learn(Kind::Host, name));
        // A topology file's CPU masks can pass for GUIDs.
        let masks = text.split("affinity=\"").skip(1).filter_map(|rest| rest.split('"').next());
        self.not_addresses
            .extend(masks.flat_map(|mask| mask.split(',')).map(|word| word.trim_start_matches("0x").into()));
    }

    fn learn_files(&mut self, json: &Value, field: &str) {
        match json {
            Value::String(path) if field == "file" => self.learn_file(path),
            Value::String(place) if field == "origin" => {
                let file = place.rsplit_once(':').filter(|(_, line)| line.parse::<u64>().is_ok());
                file.into_iter().for_each(|(path, _)| self.learn_file(path));
            }
            Value::Array(items) => items.iter().for_each(|item| self.learn_files(item, field)),
            Value::Object(fields) => fields.iter().for_each(|(name, value)| self.learn_files(value, name)),
            _ => {}
        }
    }

    /// Keep it to one name: Rust 1.95's optimiser loses `field` if the recursion also hands it on as a parent's name.
    fn learn_from(&mut self, json: &Value, field: &str) {
        match json {
            Value::String(text) => {
                match field {
                    "host" | "hosts" | "node" | "nodes" => self.learn(Kind::Host, text),
                    "serial" | "chassis_serial" | "board_serial" => self.learn(Kind::Serial, text),
                    // A policy's versions stand among comparisons.
                    "vbios" | "nic_firmware" => {
                        let versions = text.split(|c: char| !c.is_ascii_hexdigit() && c != '.');
                        self.not_addresses.extend(versions.map(String::from));
                    }
                    _ if VERSION_FIELDS.contains(&field) => drop(self.not_addresses.insert(text.clone())),
                    _ => {}
                }
                self.learn_from_text(text);
            }
            Value::Array(items) => items.iter().for_each(|item| self.learn_from(item, field)),
            Value::Object(fields) => {
                match ["name", "value"].map(|name| json.get(name).and_then(Value::as_str)) {
                    [Some(name), Some(value)] => self.learn_from_text(&format!("{name}={value}")),
                    [Some(name), None] if ["nodes", "members"].contains(&field) => self.learn(Kind::Host, name),
                    _ => {}
                }
                fields.iter().for_each(|(name, value)| self.learn_from(value, name));
            }
            _ => {}
        }
    }

    /// Pseudonyms have other lengths than the names, so a snippet's mark must move.
    fn move_mark(&mut self, json: &mut Value) -> Option<()> {
        let line = json.get("place").and(json.get("text"))?.as_str()?.to_owned();
        for edge in ["start", "end"] {
            let before: String = line.chars().take(json.get(edge)?.as_u64()? as usize).collect();
            json[edge] = self.replace(&before).chars().count().into();
        }
        Some(())
    }

    fn rewrite(&mut self, json: &mut Value) {
        self.move_mark(json);
        match json {
            Value::String(text) => *text = self.replace(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.rewrite(item)),
            Value::Object(fields) => {
                for (name, mut value) in std::mem::take(fields) {
                    self.rewrite(&mut value);
                    fields.insert(self.replace(&name), value);
                }
            }
            _ => {}
        }
    }

    fn replace(&mut self, text: &str) -> String {
        let (key, kept) = (&self.key, &self.not_addresses);
        self.names.replace(key, text, |between| addresses::replace(key, &paths::replace_folders(key, between), kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor() -> Redactor {
        let mut redactor = Redactor::new(Redaction::Identifiers, "secret");
        redactor.learn(Kind::Host, "gpu-17");
        redactor
    }

    #[test]
    fn identifiers_go_wherever_they_stand() {
        for (line, identifier) in [
            ("on GPU-17.", "GPU-17"),
            ("nccl_gpu-17_412.log", "gpu-17"),
            ("gpu-17.row4.example", "row4"),
            ("trainer3:4121:4188 [0] NCCL INFO Init", "trainer3"),
            ("Dec 25 09:30:12 rack9n2 kernel: NVRM: Xid", "rack9n2"),
            ("2026-12-25T09:30:12+0000 rack9n2 nv-fabricmanager[88]: x", "rack9n2"),
            ("#  Rank  0 Group  0 Pid  99 on  box7 device  0", "box7"),
            ("ada@box7:~$ nvidia-smi", "ada"),
            ("/home/ada/lib/libnccl.so.2", "ada"),
            ("MASTER_ADDR=head-0", "head-0"),
            ("--leader=head-0:2900", "head-0"),
            ("cannot reach login.example.com", "example"),
            ("cannot read fabcheck-box7-20261225T093012Z.json", "box7"),
            ("node:kestrel-9/gpu:3", "kestrel"),
            ("ask ada@acme.de", "ada"),
            ("ask ada@acme.de", "acme"),
            ("on login2.acme.ac.uk", "acme"),
            ("tcp://finch:99", "finch"),
            ("while trying to connect to (heron-2, 29500).", "heron"),
            ("failed to connect to [egret]:29500", "egret"),
            ("Connection closed by remote peer tern-3.cm.cluster<5555>", "tern"),
            ("/glade/work/ada/nccl.log", "ada"),
            ("/lustre/scratch2/ada/nccl.log", "ada"),
            ("cd /scratch/ada", "ada"),
            ("in /fsx/ada.", "ada"),
            ("/fsx-research/ada/run.py", "ada"),
            ("/lustre/fsw/portfolios/llm/users/ada", "ada"),
            ("/lustre/orion/ada/run.py", "ada"),
            ("/gpfs/projects/bio12/ada/run.py", "ada"),
            ("/gpfs/home/ada", "ada"),
            ("/mnt/shared/ada/run.py", "ada"),
            ("/pscratch/sd/a/ada/run.py", "ada"),
            ("/home1/01234/ada/run.py", "ada"),
            ("lost ip-10-3-4-5.", "3-4-5"),
            ("lost ip-10-3-4-5.us-west-2.compute.internal", "west"),
            ("nccl_ip-10-3-4-5_77.log", "3-4-5"),
            ("on tern-[01-16,20]", "tern"),
            ("on gpu-[01-16,20]", "16,20"),
            ("on gpu[1-4]", "1-4"),
            ("tern07 of tern[01-16]", "tern"),
            ("r[1-2]tern[01,03]-ib", "tern"),
            ("SLURM_JOB_NODELIST=tern[1,3],egret", "tern"),
            ("SLURM_JOB_NODELIST=tern[1,3],egret", "egret"),
            ("  host      : egret", "egret"),
            ("ether A0-88-C2-3B-00-1F", "88-C2"),
            ("ether a088.c23b.001f", "c23b"),
            ("Using eth0:10.4.7.19<0>", "10.4.7.19"),
            ("Using ib0:fe80::a288:c2ff:fe3b:1%ib0<0>", "a288"),
            ("to [2001:db8::17]:29500", "db8"),
            ("localGid ::ffff:10.4.7.19", "10.4.7.19"),
            ("link/ether a0:88:c2:3b:00:1f brd", "88:c2"),
            ("node_guid a088:c203:003b:11f2", "c203"),
            ("Port GUID: 0xa088c203003b11f2", "c203"),
            ("GPU-5f2c1a9e-77b1-4c1d-9e0a-0123456789ab", "5f2c1a9e"),
            ("5f2c1a9e-77b1-4c1d-9e0a-0123456789ab", "5f2c1a9e"),
            ("root=UUID=5f2c1a9e-77b1-4c1d-9e0a-0123456789ab", "77b1"),
        ] {
            let redacted = redactor().text(line);
            assert!(!redacted.contains(identifier), "{line} became {redacted}");
        }
    }

    #[test]
    fn what_a_repair_needs_stays() {
        let mut redactor = redactor();
        for name in ["localhost", "node", "fail", "5d", "12"] {
            redactor.learn(Kind::Host, name);
        }
        for line in [
            "GPU 3 (0000:5d:00.0), PCI:0000:12:00, serial 1654922006536",
            "driver 580.178.04, VBIOS 96.00.74.00.01, firmware 28.39.1002, kernel 6.8.0-45-generic",
            "2026-12-25T09:30:12Z 127.0.0.1 ::1 localhost gpu-170",
            "bits 0x0000000000000400 in std::bad_alloc, node fail",
            "<cpu affinity=\"5555aaaa5555aaaa\">, nvidia-persistenced@0, https://github.com/NVIDIA/nccl",
            "h100:7:9 [0] NCCL INFO NVIDIA H100 80GB HBM3",
            "mlx5_[0-7] GPU[0-3] Rank[0-7] bf16[8,128] sshd[88] 0[0] -> 1[1] on 2026-12-25-09-30-12",
            "/scratch/topo.xml /usr/lib/x86_64-linux-gnu/libnccl.so.2 /dev/shm/nccl-x",
            "see https://docs.nvidia.com/deploy and libnccl.so.2",
        ] {
            assert_eq!(redactor.text(line), line);
        }
    }

    #[test]
    fn pseudonyms_depend_on_the_secret_and_not_on_the_spelling() {
        let mut redactor = redactor();
        assert_eq!(redactor.text("gpu-17"), redactor.text("GPU-17"));
        assert_ne!(redactor.text("10.4.7.19"), Redactor::new(Redaction::Identifiers, "other").text("10.4.7.19"));
    }

    #[test]
    fn prefixes_and_subnets_survive() {
        let mut redactor = redactor();
        assert!(redactor.text("GPU-5f2c1a9e-77b1-4c1d-9e0a-0123456789ab").starts_with(&redactor.text("GPU-5f2")));
        let [a, b] = ["10.4.7.19", "10.4.7.200"].map(|text| redactor.text(text).parse::<std::net::Ipv4Addr>().unwrap());
        assert!(a != b && a.octets()[..3] == b.octets()[..3] && a.is_private());
        let gid = redactor.text("0000:0000:0000:0000:0000:ffff:0a04:0713");
        assert_eq!((gid.len(), gid.parse::<std::net::Ipv6Addr>().unwrap().to_ipv4_mapped()), (39, Some(a)));
        assert!(redactor.text("fe80::a288:c2ff:fe3b:1").starts_with("fe80::"));
    }
}
