//! Control groups with a limit on memory, for tests to run programs in. Making one takes root, or `sudo`.

use crate::support::*;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// The start of a script, which sets `$root` to what makes a command root's.
pub const AS_ROOT: &str = r#"[ "$(id -u)" = 0 ] || root=sudo"#;

/// A control group with a limit on memory, set up as a small pod's is.
pub struct Group {
    pub folder: PathBuf,
    /// The names of its files that have its use, and the count of its kills.
    files: [&'static str; 2],
}

impl Group {
    pub fn new(mebibytes: u64) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("heapstats-test-{}-{}", std::process::id(), COUNT.fetch_add(1, SeqCst));
        let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let (parent, files, limits) = match own.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, path)) => (
                format!("/sys/fs/cgroup/memory{path}"),
                ["memory.usage_in_bytes", "memory.oom_control"],
                "put memory.limit_in_bytes $1; put memory.swappiness 0",
            ),
            // Only the root group can have both processes and groups with limits.
            None => (
                "/sys/fs/cgroup".into(),
                ["memory.current", "memory.events"],
                "put memory.max $1; put memory.oom.group 1; [ ! -e $0/memory.swap.max ] || put memory.swap.max 0",
            ),
        };
        let script = format!("{AS_ROOT}; $root mkdir $0; put() {{ echo $2 | $root tee $0/$1; }}; {limits}");
        let folder = PathBuf::from(parent).join(name);
        succeed(Command::new("sh").args(["-ec", &script]).arg(&folder).arg((mebibytes << 20).to_string()));
        Self { folder, files }
    }

    /// A command that runs these `words` in the group.
    pub fn command(&self, folder: &Folder, words: &[&str]) -> Command {
        let enter = "echo $$ | $root tee $0/cgroup.procs >/dev/null; echo 997 >/proc/self/oom_score_adj; exec \"$@\"";
        let mut command = folder.command("sh", &["-ec", &format!("{AS_ROOT}; {enter}")]);
        command.arg(&self.folder).args(words).env("SECRET", SECRET);
        command
    }

    pub fn start<'a>(&self, folder: &'a Folder, words: &[&str]) -> Running<'a> {
        folder.start_command(&mut self.command(folder, words))
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.join(name)).unwrap()
    }

    pub fn used_mebibytes(&self) -> u64 {
        self.read(self.files[0]).trim().parse::<u64>().unwrap() >> 20
    }

    /// How many of its processes the kernel has killed for their memory.
    pub fn kills(&self) -> u64 {
        self.read(self.files[1]).lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap()
    }

    /// Lets the `program` end, and checks that it and all others in the group were left alive.
    #[track_caller]
    pub fn finish(&self, program: Running) {
        assert_eq!(self.kills(), 0);
        program.finish();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let script = format!("{AS_ROOT}; for _ in $(seq 300); do $root rmdir $0 && exit; sleep 0.1; done");
        let _ = Command::new("sh").args(["-c", &script]).arg(&self.folder).output();
    }
}
