//! The commands of `docs/containers.md`, in the containers of a stand-in for `docker` and `kubectl`.
//!
//! `scripts/test-static` runs these with the static command. Otherwise the images get the libraries of the usual one.

use crate::groups::{AS_ROOT, Group};
use crate::growing::{assert_line, built};
use crate::support::*;
use std::process::Command;

/// What a dump of `growing.c` must say.
const FINDING: &str = "held by stack";

/// A machine that has the images `heapstats`, and `shop` with `growing.c` as its server.
struct Host(Folder);

impl Host {
    fn new() -> Self {
        let (host, [image, ..]) = (Self(built(&["-g"])), commands());
        let command = std::env::var("HEAPSTATS_TEST_STATIC").unwrap_or(HEAPSTATS.into());
        host.run(&format!("mkdir -p target/static state; strip {command} -o target/static/heapstats\n{image}"));
        host.run(
            r#"printf 'FROM scratch\nCOPY program /bin/server\nENTRYPOINT ["server"]' | docker build -t shop -f - ."#,
        );
        host.run(&image.replace("-t heapstats", "-t bare").replace("FROM busybox", "FROM scratch"));
        host
    }

    /// A shell that runs `script` in `group`, or in the test's own.
    fn shell(&self, script: &str, group: Option<&Group>) -> Command {
        let engine = format!("{} {} $PWD/state", python_with_libraries(), fixture("containers/engine.py").display());
        let script =
            format!(r#"docker() {{ {engine} docker "$@"; }}; kubectl() {{ {engine} kubectl "$@"; }}; {script}"#);
        let words = ["timeout", "200", "bash", "-eo", "pipefail", "-c", &script];
        let mut command = group.map_or_else(|| self.0.command(words[0], &words[1..]), |it| it.command(&self.0, &words));
        command.env("PATH", path_with_heapstats());
        command
    }

    /// The output of `script`, which runs without a limit on its memory, as a debugging container does.
    fn run(&self, script: &str) -> String {
        succeed(&mut self.shell(script, None))
    }

    /// Starts the container `app` in `group`, as a user without any right, and with these `arguments` for `growing.c`.
    fn start(&self, group: &Group, arguments: &str) -> App<'_> {
        let script = format!("docker run --name app --user 1000 --cap-drop ALL --read-only shop {arguments} >counts");
        let shell = self.0.spawn(&mut self.shell(&script, Some(group)));
        let has_grown = || std::fs::metadata(self.0.join("counts")).is_ok_and(|counts| counts.len() > 10_000);
        wait_until("the server to have about 8 MiB of requests", has_grown);
        App { host: self, shell }
    }

    #[track_caller]
    fn refuses(&self, script: &str, expected: &[&str]) {
        let output = self.shell(script, None).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && expected.iter().all(|it| said.contains(it)), "{script}: {said}");
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        _ = self.shell(&format!("{AS_ROOT}; $root rm -rf state dumps"), None).output();
    }
}

/// The running container of the server.
struct App<'a> {
    host: &'a Host,
    shell: Running<'a>,
}

impl Drop for App<'_> {
    fn drop(&mut self) {
        if self.shell.child.try_wait().unwrap().is_none() {
            _ = self.host.shell(&format!("{AS_ROOT}; $root kill -KILL $(<state/app.pid)"), None).output();
            _ = self.shell.child.wait();
        }
    }
}

/// The page's commands: for the image, a dump and a watch in Docker, `kubectl debug`, and the sidecar's results.
fn commands() -> [String; 5] {
    examples("containers.md", "sh")
}

/// The same `commands`, with a watch that takes a few seconds.
fn quickly(commands: &str) -> String {
    commands.replace("watch 1 ", "watch 1 --every 700ms ")
}

#[test]
fn docker_dumps_and_watches_a_neighbour() {
    let (host, group, [_, dump, watch, ..]) = (Host::new(), Group::new(900), commands());
    let _app = host.start(&group, "stack 5e6 1");
    assert!(host.run(&dump).contains(FINDING));
    let answer = host.run(&quickly(&watch));
    assert!(
        answer.contains(FINDING) && answer.contains("limit of 900 MiB") && answer.contains("grows at push"),
        "{answer}"
    );

    // The least rights, in an image that has nothing else. The analysis works there too.
    let least =
        "docker run --read-only --cap-drop ALL --cap-add SYS_PTRACE -v $PWD/dumps:/dumps --pid container:app bare";
    host.run(&format!("{least} dump server -o /dumps/least"));
    let report = host.run(&format!("{least} /dumps/least -o /dumps"));
    assert!(report.contains(FINDING) && !report.contains("note:"), "{report}");
    assert!(host.run(&format!("{least} query /dumps/least 'SELECT name FROM roots'")).contains("stack"));
    let answer = host.run(&quickly(&format!("{least} watch 1 -o /dumps")));
    assert!(answer.contains(FINDING) && answer.contains("add: [PERFMON]"), "{answer}");
    assert_eq!(group.kills(), 0);
}

#[test]
fn kubectl_debugs_a_pod() {
    let (host, group, [.., debug, _]) = (Host::new(), Group::new(900), commands());
    let _app = host.start(&group, "stack 5e6 1");
    assert!(host.run(&quickly(&debug)).contains(FINDING) && host.run("heapstats app.heap").contains(FINDING));
    host.refuses(&debug.replace("--profile general", ""), &["--profile=general"]);
    host.refuses(&debug.replace("--target app", "").replace("dump 1", "dump"), &["no other process", "--target"]);
}

#[test]
fn a_refusal_names_what_is_missing() {
    let (host, group) = (Host::new(), Group::new(900));
    let _app = host.start(&group, "stack 5e6 1");
    let beside = "docker run --pid container:app";
    for (script, expected) in [
        (
            "docker run bare dump server".into(),
            &["no process is called server", "--pid container:", "shareProcessNamespace: true"][..],
        ),
        ("docker run bare dump 1".into(), &["heapstats itself", "--pid container:"]),
        (format!("{beside} bare watch"), &["pid   resident  name\n       1 ", " MiB  server"]),
        (format!("{beside} bare dump 1"), &["--cap-add SYS_PTRACE", "add: [SYS_PTRACE]"]),
        (format!("{beside} bare watch 1"), &["--cap-add SYS_PTRACE"]),
        (format!("{beside} --cap-add SYS_PTRACE --user 1001 bare dump 1 -o -"), &["--user 0", "runAsUser: 0"]),
        (format!("{beside} --cap-add SYS_PTRACE --read-only bare dump 1"), &["volumeMounts"]),
        (format!("{beside} --cap-add SYS_PTRACE --read-only bare watch 1"), &["volumeMounts"]),
    ] {
        host.refuses(&script, expected);
    }
}

#[test]
fn memory_that_was_never_written_is_not_read_for_want_of_a_right() {
    let folder = Folder::new();
    let as_root = |words: &str| folder.command("bash", &["-c", &format!("{AS_ROOT}; exec $root setpriv {words}")]);
    let code = "import mmap, os; m = mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE); m[0] = 1; print(os.getpid(), 'ready', sep=os.linesep); input()";
    let user = "--reuid 1000 --regid 1000 --clear-groups";
    let program = folder.start_command(&mut as_root(&format!(r#"{user} /usr/bin/python3 -Iuc "{code}""#)));
    let (pid, page_tables) = (&program.claims[0], || status_field(&program.claims[0], "VmPTE"));
    let dump = |rights: &str| {
        let words = format!("--bounding-set -all,{rights} {HEAPSTATS} dump {pid} -o -");
        as_root(&words).output().unwrap()
    };
    let (before, refused, done) = (page_tables(), dump("+sys_ptrace"), dump("+sys_ptrace,+dac_read_search"));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("--cap-add DAC_READ_SEARCH"), "{:?}", refused.stderr);
    assert_eq!((refused.status.code(), done.status.code(), page_tables()), (Some(2), Some(0), before));
}

#[test]
fn a_sidecar_leaves_its_report_before_the_kill() {
    let (host, [group, own], [.., results]) = (Host::new(), [160, 512].map(Group::new), commands());
    let [pod] = examples("containers.md", "yaml");
    host.0.write("pod.yaml", pod.replace("--tree,", "--tree, --every, 1s,"));
    let mut app = host.start(&group, "stack 5e6 70");
    // It is a process of the server's namespace, which the kernel ends with that.
    _ = host.shell("kubectl apply -f pod.yaml", Some(&own)).output();
    assert_eq!((app.shell.child.wait().unwrap().code(), group.kills(), own.kills()), (Some(137), 1, 0));
    let said = host.run(&results);
    assert!(said.contains("wrote /dumps/watch.1.txt") && said.contains("limit of 160 MiB"), "{said}");
    assert_line(
        &serde_json::from_str(&host.0.read("watch.1.json")).unwrap(),
        "programs/growing.c",
        "stack",
        "addition",
    );
}
