//! How much memory the tools that we start may take.

use std::fs;
use std::path::Path;

const CONTROL_GROUPS: &str = "/sys/fs/cgroup";

/// The bytes that the machine has free, or the limit of our container or batch job if that is less.
pub fn available() -> u64 {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let free = free_memory(&read("/proc/meminfo"));
    let limit = group_limit(&read("/proc/self/cgroup"), Path::new(CONTROL_GROUPS));
    free.into_iter().chain(limit).min().unwrap_or(u64::MAX)
}

fn free_memory(meminfo: &str) -> Option<u64> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let kibibytes: u64 = line.trim_end_matches("kB").trim().parse().ok()?;
    Some(kibibytes << 10)
}

/// The lowest `memory.max` of our control group and those above it.
fn group_limit(memberships: &str, root: &Path) -> Option<u64> {
    let group = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limits = Path::new(group).ancestors().filter_map(|group| {
        let limit = fs::read_to_string(root.join(group).join("memory.max")).ok()?;
        limit.trim().parse().ok()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_free_memory_is_given_in_kibibytes() {
        assert_eq!(free_memory("MemTotal: 9 kB\nMemAvailable:    3 kB\n"), Some(3072));
    }

    #[test]
    fn the_limit_of_a_job_holds_for_its_steps() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("job/step")).unwrap();
        fs::write(root.path().join("job/memory.max"), "4096\n").unwrap();
        fs::write(root.path().join("job/step/memory.max"), "max\n").unwrap();

        assert_eq!(group_limit("0::/job/step\n", root.path()), Some(4096));
        assert_eq!(group_limit("0::/\n", root.path()), None);
    }
}
