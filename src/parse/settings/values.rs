//! How NCCL reads a value.

/// What NCCL makes of an integer setting. `None` means that it keeps its default.
pub fn integer(value: &str) -> Option<i64> {
    if value.is_empty() { None } else { leading_integer(value).0 }
}

/// C's `strtoll` in base 0: the number, which is `None` on overflow, and the text left unread.
pub fn leading_integer(value: &str) -> (Option<i64>, &str) {
    let signed = value.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    let unsigned = signed.strip_prefix(['-', '+']).unwrap_or(signed);
    let hex = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X"));
    let (radix, body) = match hex.filter(|hex| hex.starts_with(|c: char| c.is_ascii_hexdigit())) {
        Some(hex) => (16, hex),
        None if unsigned.starts_with('0') => (8, unsigned),
        None => (10, unsigned),
    };
    let (digits, rest) = body.split_at(body.find(|c: char| !c.is_digit(radix)).unwrap_or(body.len()));
    if digits.is_empty() {
        return (Some(0), value);
    }
    let sign = if signed.starts_with('-') { -1 } else { 1 };
    (i128::from_str_radix(digits, radix).ok().and_then(|size| (sign * size).try_into().ok()), rest)
}

/// The value of `NCCL_IB_HCA` or `NCCL_SOCKET_IFNAME`: `[^][=]name[:port],...`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DeviceList<'a> {
    pub excludes: bool,
    /// Otherwise a name is a prefix.
    pub exact: bool,
    pub entries: Vec<(&'a str, Option<u32>)>,
}

impl<'a> DeviceList<'a> {
    pub const MAX_HCAS: usize = 32;
    pub const MAX_INTERFACES: usize = 16;

    pub fn hcas(value: &'a str) -> Self {
        Self::new(value, Self::MAX_HCAS)
    }

    /// `None` for a value under two characters, which NCCL ignores.
    pub fn interfaces(value: &'a str) -> Option<Self> {
        (value.len() > 1).then(|| Self::new(value, Self::MAX_INTERFACES))
    }

    fn new(value: &'a str, most: usize) -> Self {
        let flag = |text: &'a str, flag| text.strip_prefix(flag).map_or((false, text), |rest| (true, rest));
        let (excludes, value) = flag(value, '^');
        let (exact, value) = flag(value, '=');
        let entries = value.split(',').filter_map(|entry| {
            let mut fields = entry.split(':');
            let name = fields.next().filter(|name| !name.is_empty())?;
            let port = fields.next().filter(|port| !port.is_empty() && *port != "-1").map(|port| {
                port.trim_start().split(|c: char| !c.is_ascii_digit()).next().and_then(|n| n.parse().ok()).unwrap_or(0)
            });
            Some((name, port))
        });
        Self { excludes, exact, entries: entries.take(most).collect() }
    }

    /// Whether NCCL would use this device. An interface has no port.
    pub fn selects(&self, name: &str, port: Option<u32>) -> bool {
        let listed = self.entries.is_empty() || self.entries.iter().any(|&entry| self.matches(entry, name, port));
        listed != self.excludes
    }

    pub fn matches(&self, (wanted, wanted_port): (&str, Option<u32>), name: &str, port: Option<u32>) -> bool {
        let same_port = wanted_port.zip(port).is_none_or(|(a, b)| a == b);
        same_port && if self.exact { name == wanted } else { name.starts_with(wanted) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_read_as_strtoll_reads_them() {
        for (text, number) in [
            ("1 // note", 1),
            (" 1", 1),
            ("0x10", 16),
            ("0x", 0),
            ("010", 8),
            ("08", 0),
            ("-2", -2),
            ("true", 0),
            ("\"1\"", 0),
            ("4M", 4),
            ("4,194,304", 4),
        ] {
            assert_eq!(integer(text), Some(number), "{text}");
        }
        assert_eq!(integer(""), None);
        assert_eq!(integer("9223372036854775808"), None);
    }

    #[test]
    fn lists_match_by_prefix_unless_exact() {
        for (value, used) in [
            ("mlx5_1", [false, true, true]),
            ("mlx5_1:2", [false, false, false]),
            ("=mlx5_1", [false, true, false]),
            ("^mlx5_0:1", [false, true, true]),
            ("^mlx5_1:1", [true, false, false]),
            ("^=mlx5_1", [true, false, true]),
            ("=^mlx5_1", [false, false, false]),
            ("", [true, true, true]),
            ("^", [false, false, false]),
        ] {
            let list = DeviceList::hcas(value);
            assert_eq!(["mlx5_0", "mlx5_1", "mlx5_10"].map(|name| list.selects(name, Some(1))), used, "{value}");
        }
        assert_eq!(DeviceList::interfaces("e"), None);
    }
}
