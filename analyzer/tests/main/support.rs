//! Building fixtures, running them under heapstats, and comparing what they claim with the report.

use serde_json::Value;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub const HEAPSTATS: &str = env!("CARGO_BIN_EXE_heapstats");
/// What libc and a language's runtime may add to shared and unreachable bytes.
const RUNTIME_BYTES: u64 = 8192;

/// What fixtures keep on their heap, and no image may have.
pub const SECRET: &str = "tQ7-correct-horse-Zx9-battery";

/// Fails if eight consecutive bytes of `secret` are in `image`: in its file, or in its objects once they are decompressed.
pub fn assert_holds_none_of(image: &[u8], secret: &str) {
    let (mut bytes, mut chunk) = (image.to_vec(), heapstats_format::Chunk::default());
    let chunks = heapstats_format::Image::parse(image).unwrap().chunks;
    assert!(!chunks.is_empty() && secret.len() >= 8);
    for encoded in chunks {
        encoded.decode(&mut chunk).unwrap();
        let fills = chunk.fills.iter().flat_map(|(_, fill)| [fill.length, fill.capacity]);
        bytes.extend(chunk.ids.iter().chain(&chunk.sizes).copied().chain(fills).flat_map(u64::to_le_bytes));
        // The columns as they are stored, with whatever follows them: four numbers, and then one LZ4 block.
        let mut block = encoded.bytes();
        for _ in 0..4 {
            block = &block[block.iter().position(|&byte| byte < 0x80).unwrap() + 1..];
        }
        bytes.extend(lz4_flex::block::decompress(block, 255 * block.len()).unwrap());
    }
    for part in secret.as_bytes().windows(8) {
        assert_eq!(memchr::memmem::find(&bytes, part), None, "{}", part.escape_ascii());
    }
}

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(path)
}

/// The blocks of code in that `language` on a `page` of the manual.
pub fn examples<const N: usize>(page: &str, language: &str) -> [String; N] {
    let (manual, start) = (std::fs::read_to_string(fixture("../docs").join(page)).unwrap(), format!("```{language}\n"));
    let blocks = manual.split(&start).skip(1).map(|block| block.split_once("```").unwrap().0.to_owned());
    Vec::from_iter(blocks).try_into().unwrap()
}

/// The `PATH`, with the command under test first.
pub fn path_with_heapstats() -> String {
    format!("{}:{}", Path::new(HEAPSTATS).parent().unwrap().display(), std::env::var("PATH").unwrap())
}

pub fn library(name: &str) -> String {
    format!("/usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH)
}

/// The Python that has the libraries of `fixtures/python/requirements.txt`.
pub fn python_with_libraries() -> String {
    fixture("../target/python-libraries/bin/python").display().to_string()
}

pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(3));
    }
}

pub fn send(pid: i32, signal: i32) {
    // SAFETY: takes no pointers.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

/// The field `key` of `/proc/PROCESS/status`, or nothing. `process` may also be `PID/task/TID`.
pub fn status_field(process: impl std::fmt::Display, key: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap_or_default().trim().into()
}

/// Waits until a single-threaded program under `heapstats run` has no dump under way: it then has only the listener.
pub fn await_end_of_dump(pid: impl std::fmt::Display) {
    wait_until("the supervisor to end", || status_field(&pid, "Threads") == "2");
}

fn assert_refused(command: &mut Command, expected: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && message.contains(expected), "{command:?}: {output:?}");
}

/// The standard output of a command that must succeed.
pub fn succeed(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs the tools"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// A temporary folder in which commands run.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// One that is not in memory, as the system's temporary folder may be.
    pub fn on_disk() -> Self {
        Self(tempfile::tempdir_in("/var/tmp").unwrap())
    }

    pub fn with_traps() -> Self {
        let folder = Self::new();
        folder.compile("gcc", "traps.c", "traps", &[]);
        folder
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.join(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.join(name), bytes).unwrap();
    }

    pub fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }

    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path()).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        succeed(&mut self.command(program, arguments))
    }

    pub fn heapstats(&self, arguments: &[&str]) -> String {
        self.run(HEAPSTATS, arguments)
    }

    pub fn output(&self, arguments: &[&str]) -> Output {
        self.command(HEAPSTATS, arguments).output().unwrap()
    }

    /// Checks that heapstats refuses, with exit status 2 and a message that has `expected` in it.
    pub fn refuses(&self, arguments: &[&str], expected: &str) {
        assert_refused(&mut self.command(HEAPSTATS, arguments), expected);
    }

    /// The same, with only so many MiB of memory.
    pub fn refuses_within(&self, mebibytes: u64, arguments: &[&str], expected: &str) {
        let limit = format!("--data={}", mebibytes << 20);
        assert_refused(self.command("prlimit", &[&limit, "--core=0", HEAPSTATS]).args(arguments), expected);
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.heapstats(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// The JSON report, after checking that its totals add up.
    pub fn report(&self, dump: &str) -> Value {
        let report = self.json(&[dump, "-o", "plots"]);
        let held =
            sum(&report["roots"], "retained") + number(&report["shared_bytes"]) + number(&report["unreachable_bytes"]);
        assert_eq!([held, sum(&report["types"], "shallow")], [number(&report["bytes"]); 2]);
        assert_eq!(sum(&report["types"], "count"), number(&report["objects"]));
        report
    }

    /// Compares a program's claims with a dump: `root NAME BYTES`, `type NAME COUNT`, `path FOLDED-STACK BYTES`,
    /// `field STEP BYTES`, `shared BYTES` and `unreachable BYTES`. Returns the report.
    pub fn check(&self, claims: &[String], dump: &str) -> Value {
        let (report, folded) = (self.report(dump), self.heapstats(&["export", "--format", "folded", dump]));
        let below = |part: &str| {
            let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
            let stacks = stacks.filter(|(stack, _)| format!("\n{stack};").contains(part));
            stacks.map(|(_, bytes)| bytes.parse::<u64>().unwrap()).sum()
        };
        let mut wrong = Vec::new();
        for claim in claims {
            let (subject, wanted) = claim.rsplit_once(' ').unwrap();
            let wanted: u64 = wanted.parse().unwrap();
            let (got, slack) = match subject.split_once(' ') {
                Some(("root", name)) if name.starts_with("stack") || name == "anonymous mappings" => {
                    (named(&report["roots"], name, "retained"), RUNTIME_BYTES)
                }
                Some(("root", name)) => (named(&report["roots"], name, "retained"), 0),
                Some(("type", name)) => (named(&report["types"], name, "count"), 0),
                Some(("path", stack)) => (below(&format!("\n{stack};")), 0),
                Some(("field", name)) => (below(&format!("{name};")), 0),
                _ => (number(&report[format!("{subject}_bytes")]), RUNTIME_BYTES),
            };
            wrong.extend((got.abs_diff(wanted) > slack).then(|| format!("{claim}: got {got}")));
        }
        assert!(!claims.is_empty() && wrong.is_empty(), "{dump}: {wrong:#?}\n{folded:.3000}");
        report
    }

    /// Compiles `fixtures/programs/SOURCE` into `output`.
    pub fn compile(&self, compiler: &str, source: &str, output: &str, flags: &[&str]) {
        let language: &[&str] =
            if compiler == "rustc" { &["--edition=2021", "-Copt-level=3"] } else { &["-O2", "-pthread"] };
        succeed(
            self.command(compiler, language).arg(fixture("programs").join(source)).args(["-o", output]).args(flags),
        );
    }

    /// Compiles `fixtures/programs/SOURCE` into `program`.
    pub fn build(&self, compiler: &str, source: &str, flags: &[&str]) {
        self.compile(compiler, source, "program", flags);
    }

    /// Runs a script in `fixtures`.
    pub fn node(&self, script: &str, arguments: &[&str]) -> String {
        self.run("node", &[&[fixture(script).to_str().unwrap()], arguments].concat())
    }

    /// The rows of `export --format objects`: type, shallow and retained bytes, by id.
    pub fn objects(&self, dump: &str) -> HashMap<u64, (String, u64, u64)> {
        let table = self.heapstats(&["export", "--format", "objects", dump]);
        let rows = csv::Reader::from_reader(table.as_bytes()).into_deserialize().map(Result::unwrap);
        rows.map(|(id, name, shallow, retained, _): (_, _, _, _, Option<u64>)| (id, (name, shallow, retained)))
            .collect()
    }

    /// The same from DevTools, which leaves out what has no bytes of its own.
    pub fn devtools_objects(&self, snapshot: &str) -> HashMap<u64, (String, u64, u64)> {
        let lines = self.node("peers/devtools.mjs", &[snapshot, "objects"]);
        let rows = lines.lines().map(|line| serde_json::from_str(line).unwrap());
        rows.map(|(id, name, shallow, retained)| (id, (name, shallow, retained))).collect()
    }

    /// Builds the package `fixtures/crates`, and returns one of its programs.
    pub fn build_package(&self, name: &str, feature: &str) -> String {
        let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/packages");
        let arguments =
            ["build", "--release", "--locked", "--target-dir", target, "--bin", name, "--features", feature];
        succeed(self.command(env!("CARGO"), &arguments).current_dir(fixture("crates")));
        format!("{target}/release/{name}")
    }

    /// Starts `fixtures/python/leaks.py`, which makes that `mistake`.
    pub fn leak_in_python(&self, mistake: &str) -> Running<'_> {
        let script = fixture("python/leaks.py");
        self.start_command(&mut self.command(python_with_libraries(), &[script.to_str().unwrap(), mistake]))
    }

    /// Runs a fixture, dumps it, and checks its claims. Returns the report.
    pub fn weigh(&self, arguments: &[&str]) -> Value {
        let mut program = self.start(arguments);
        let dump = program.dump();
        let report = program.check(&dump);
        program.finish();
        report
    }

    /// Starts a fixture under `heapstats run`, and reads its claims.
    pub fn start(&self, arguments: &[&str]) -> Running<'_> {
        self.start_command(&mut self.command(HEAPSTATS, &[&["run"], arguments].concat()))
    }

    pub fn start_command(&self, command: &mut Command) -> Running<'_> {
        let mut running = self.spawn(command);
        running.await_ready();
        running
    }

    pub fn spawn(&self, command: &mut Command) -> Running<'_> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Running { folder: self, child, claims: Vec::new(), dumps: 0 }
    }
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn sum(rows: &Value, key: &str) -> u64 {
    rows.as_array().unwrap().iter().map(|row| number(&row[key])).sum()
}

/// The sum of `key` over the rows called `name`.
pub fn named(rows: &Value, name: &str, key: &str) -> u64 {
    sum(&rows.as_array().unwrap().iter().filter(|row| row["name"] == name).cloned().collect(), key)
}

/// Fails unless `report` has a finding of that `kind` whose sentence has `words` in it.
pub fn assert_finding(report: &Value, kind: &str, words: &str) {
    let is_it = |finding: &Value| finding["kind"] == kind && finding["sentence"].as_str().unwrap().contains(words);
    assert!(report["suspects"].as_array().unwrap().iter().any(is_it), "{kind}, {words}: {:#}", report["suspects"]);
}

/// The first finding of `report`, after checking that its sentence has all of `words`.
#[track_caller]
pub fn assert_first<'a>(report: &'a Value, words: &[&str]) -> &'a Value {
    let sentence = findings(report).first().copied().unwrap_or_default();
    assert!(words.iter().all(|word| sentence.contains(word)), "{words:?}: {:#?}", findings(report));
    &report["suspects"][0]
}

/// The sentences of a report's findings.
pub fn findings(report: &Value) -> Vec<&str> {
    report["suspects"].as_array().unwrap().iter().map(|finding| finding["sentence"].as_str().unwrap()).collect()
}

/// The bytes of the folded stacks that have all of `frames` in them, in that order.
pub fn bytes_below(folded: &str, frames: &[&str]) -> u64 {
    let has_frames = |stack: &str| {
        frames.iter().try_fold(stack, |rest, frame| rest.split_once(frame).map(|(_, after)| after)).is_some()
    };
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    stacks.filter(|(stack, _)| has_frames(stack)).map(|(_, bytes)| bytes.parse::<u64>().unwrap()).sum()
}

pub struct Running<'a> {
    pub folder: &'a Folder,
    pub child: Child,
    pub claims: Vec<String>,
    dumps: u32,
}

impl Running<'_> {
    pub fn await_ready(&mut self) {
        let mut lines = BufReader::new(self.child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        while let Some(line) = Some(lines.next().expect("the program ended early")).filter(|line| line != "ready") {
            self.claims.push(line);
        }
        // Let it reach its read.
        std::thread::sleep(Duration::from_millis(30));
    }

    /// Sends a line, and waits until it is ready again.
    pub fn proceed(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.await_ready();
    }

    pub fn signal(&self, signal: i32) {
        send(self.child.id() as i32, signal);
    }

    /// Waits for the process that writes a dump, stops it, and returns its id.
    pub fn stop_worker(&self) -> i32 {
        let mut found = None;
        wait_until("the worker", || {
            found = self.children().into_iter().find(|status| status.starts_with("Name:\theapstats\n"));
            found.is_some()
        });
        let pid = found.unwrap().lines().find_map(|line| line.strip_prefix("Pid:\t")?.parse().ok()).unwrap();
        send(pid, libc::SIGSTOP);
        pid
    }

    /// Waits for the next dump, and returns its name.
    pub fn await_dump(&mut self) -> String {
        self.dumps += 1;
        let name = format!("heap.dump.{}.{}", self.child.id(), self.dumps);
        wait_until(&name, || {
            assert!(self.child.try_wait().unwrap().is_none(), "the program ended: {}", self.rest_of_stderr());
            self.folder.join(&name).exists()
        });
        name
    }

    pub fn dump(&mut self) -> String {
        self.signal(libc::SIGHUP);
        self.await_dump()
    }

    /// By `heapstats dump`.
    pub fn dump_from_outside(&self) -> String {
        self.dump_as("attached")
    }

    /// The same, into the file `name`.
    pub fn dump_as(&self, name: &str) -> String {
        self.folder.heapstats(&["dump", &self.child.id().to_string(), "-o", name]);
        name.into()
    }

    /// Runs `heapstats dump` into `image`, and returns the commands that it starts by advising.
    pub fn advised_commands(&self, image: &str) -> Vec<String> {
        let output = self.folder.output(&["dump", &self.child.id().to_string(), "-o", image]);
        assert!(output.status.success(), "{output:?}");
        let said = String::from_utf8(output.stderr).unwrap();
        said.lines().skip(1).map_while(|line| Some(line.strip_prefix("  ")?.into())).collect()
    }

    /// By `heapstats dump --fork`.
    pub fn dump_by_fork(&self) -> String {
        self.folder.heapstats(&["dump", "--fork", &self.child.id().to_string(), "-o", "forked"]);
        "forked".into()
    }

    /// Has gdb write a core, and returns its name.
    pub fn core(&self) -> String {
        self.folder.run("prlimit", &["--fsize=4000000000", "timeout", "100", "gcore", &self.child.id().to_string()]);
        format!("core.{}", self.child.id())
    }

    /// The processes that its threads have started.
    pub fn children(&self) -> Vec<String> {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let statuses = processes.filter_map(|entry| std::fs::read_to_string(entry.path().join("status")).ok());
        statuses.filter(|status| status.contains(&format!("\nPPid:\t{}\n", self.child.id()))).collect()
    }

    pub fn check(&self, dump: &str) -> Value {
        self.folder.check(&self.claims, dump)
    }

    fn rest_of_stderr(&mut self) -> String {
        let mut text = String::new();
        self.child.stderr.as_mut().unwrap().read_to_string(&mut text).unwrap();
        text
    }

    pub fn stderr_line(&mut self) -> String {
        let stream = self.child.stderr.as_mut().unwrap();
        let bytes =
            std::iter::from_fn(|| Some([0]).and_then(|mut byte| stream.read_exact(&mut byte).ok().map(|()| byte[0])));
        String::from_utf8(bytes.take_while(|&byte| byte != b'\n').collect()).unwrap()
    }

    /// Lets it go on, and checks that it ends well and says nothing more.
    pub fn finish(mut self) {
        self.child.stdin.take().unwrap().write_all(b"\n").unwrap();
        wait_until("the program's end", || self.child.try_wait().unwrap().is_some());
        assert_eq!((self.child.wait().unwrap().code(), &*self.rest_of_stderr()), (Some(0), ""));
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
