//! What Linux says about memory.

use std::fs;
use std::path::Path;

/// The bytes that are free, within the limits of the container or the scheduler's job.
pub fn free_memory() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = group_limit(Path::new("/sys/fs/cgroup"), &groups);
    limit.into_iter().chain(kibibytes("/proc/meminfo", "MemAvailable:")).min()
}

/// The bytes that a process holds, without files and shared memory.
pub fn private_memory(process: u32) -> Option<u64> {
    kibibytes(&format!("/proc/{process}/status"), "RssAnon:")
}

/// The least limit of these control groups and their parents, in version 2 or 1.
fn group_limit(root: &Path, groups: &str) -> Option<u64> {
    let own = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "" | "memory", path] => Some(path.trim_start_matches('/')),
        _ => None,
    });
    let files = own.chain([""]).flat_map(|path| Path::new(path).ancestors()).flat_map(|group| {
        [
            root.join(group).join("memory.max"),
            root.join("memory").join(group).join("memory.limit_in_bytes"),
        ]
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

/// The bytes in a line such as `MemAvailable: 8 kB`.
fn kibibytes(file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    line.trim().trim_end_matches(" kB").parse::<u64>().ok().map(|count| count << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_bound_by_the_groups_above_its_own() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slurm/job/step/memory.max", "max"),
            ("slurm/job/memory.max", "4096"),
            ("slurm/memory.max", "9000"),
            ("memory/old/memory.limit_in_bytes", "512"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limit = |groups| group_limit(root.path(), groups);
        assert_eq!(limit("0::/slurm/job/step\n"), Some(4096));
        assert_eq!(limit("5:cpu:/slurm\n4:memory:/old/task\n"), Some(512));
        assert_eq!(limit("0::/\n"), None);
    }
}
