//! Which file the loader really mapped for a library.

/// The path of the loaded library whose file name starts like this, with links resolved.
pub fn path_of(file_name_prefix: &str) -> Option<String> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    paths.find(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with(file_name_prefix))).map(String::from)
}
