//! How a JVM or Node writes a dump of its own, by a command for the user or by ours. Only such a dump has its objects.

mod inspector;

use anyhow::{Context, Result, ensure};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempPath;

/// Where Node's inspector listens, unless an option says otherwise.
const INSPECTOR_HOST: &str = "127.0.0.1";
const INSPECTOR_PORT: u16 = 9229;

/// A runtime whose objects are in no dump of ours.
#[derive(Clone, Copy, PartialEq)]
pub enum Runtime {
    Jvm,
    Node,
}

impl Runtime {
    /// The runtime that process `pid` is, if it is one.
    pub fn of(pid: i32) -> Option<Self> {
        let process = Process::new(pid);
        if process.read("maps").contains("/libjvm.so") {
            return Some(Self::Jvm);
        }
        process.executable()?.file_name().is_some_and(|name| name == "node" || name == "nodejs").then_some(Self::Node)
    }

    /// Has process `pid` write its dump, into `folder` if it can. The file has the program's data, and is removed when dropped.
    pub fn dump(self, pid: i32, folder: &Path) -> Result<TempPath> {
        let (process, extension) = (Process::new(pid), if self == Self::Jvm { "hprof" } else { "heapsnapshot" });
        let name = format!(".heapstats.{:016x}.{extension}", fastrand::u64(..));
        let (written, read) = process.place(folder, &name).context("the folder's path cannot be made absolute")?;
        let file = TempPath::try_from_path(read)?;
        match self {
            Self::Jvm => run_jcmd(&process, &written, &file)?,
            Self::Node => inspector::write_snapshot(&process, &written)?,
        }
        Ok(file)
    }
}

/// The lines that tell the user how to get the objects of process `pid` into `folder`, if it is a JVM or Node.
pub fn advice(pid: i32, folder: &Path) -> Option<Vec<String>> {
    let (runtime, commands) = match Runtime::of(pid)? {
        Runtime::Jvm => ("a JVM", for_jvm(&Process::new(pid), folder)?),
        Runtime::Node => ("Node", for_node(&Process::new(pid), folder)?),
    };
    let first = format!("process {pid} is {runtime}, and only a dump of its own has its objects. For that, run:");
    let last = "A dump of its native memory follows.".into();
    Some([first].into_iter().chain(commands.iter().map(|command| format!("  {command}"))).chain([last]).collect())
}

/// A process, as `/proc` shows it.
struct Process {
    pid: i32,
    folder: PathBuf,
}

impl Process {
    fn new(pid: i32) -> Self {
        Self { pid, folder: format!("/proc/{pid}").into() }
    }

    /// The path at which it is to write the file `name`, with its own rights and in its own file system; and our path to that.
    fn place(&self, folder: &Path, name: &str) -> Option<(PathBuf, PathBuf)> {
        if self.writes_as_we_do() {
            return std::path::absolute(folder).ok().map(|folder| (folder.join(name), folder.join(name)));
        }
        Some((Path::new("/tmp").join(name), self.folder.join("root/tmp").join(name)))
    }

    /// The text of one of its files. That of a file that cannot be read is empty.
    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into()
    }

    fn executable(&self) -> Option<PathBuf> {
        fs::read_link(self.folder.join("exe")).ok()
    }

    /// Whether it is in our own namespace of that `kind`.
    fn shares(&self, kind: &str) -> bool {
        let namespace = |process: &Path| fs::read_link(process.join("ns").join(kind)).ok();
        namespace(&self.folder) == namespace("/proc/self".as_ref())
    }

    /// Whether it may write wherever we may, under the same paths.
    fn writes_as_we_do(&self) -> bool {
        let owner = |process: &Path| fs::metadata(process).map(|it| it.uid()).ok();
        self.shares("mnt") && owner(&self.folder) == owner("/proc/self".as_ref())
    }

    /// Whether it has a handler for `signal`. A signal without one would end it.
    fn handles(&self, signal: i32) -> bool {
        let status = self.read("status");
        let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
        mask.is_some_and(|mask| mask >> (signal - 1) & 1 != 0)
    }

    /// The words of `NODE_OPTIONS`, and then those of its command line, which override them.
    fn node_options(&self) -> Vec<String> {
        let environment = self.read("environ");
        let inherited = environment.split('\0').find_map(|entry| entry.strip_prefix("NODE_OPTIONS="));
        let given = self.read("cmdline");
        inherited.unwrap_or_default().split_whitespace().chain(given.split('\0')).map(String::from).collect()
    }
}

/// The words of the command that has a JVM write its dump at the path `written`.
fn jcmd(process: &Process, written: &Path) -> Option<[PathBuf; 4]> {
    let beside = process.executable().map(|java| java.with_file_name("jcmd"));
    let jcmd = beside.filter(|jcmd| process.writes_as_we_do() && jcmd.is_file()).unwrap_or_else(|| "jcmd".into());
    // jcmd joins its arguments, and the JVM splits them again at spaces outside quotes.
    let written = written.to_str()?;
    let written = if written.contains([' ', '=']) { format!("\"{written}\"") } else { written.into() };
    Some([jcmd, process.pid.to_string().into(), "GC.heap_dump".into(), written.into()])
}

/// Has a JVM write its dump at the path `written`, which we `read` at another.
fn run_jcmd(process: &Process, written: &Path, read: &Path) -> Result<()> {
    // Without a handler, jcmd's SIGQUIT would end it.
    ensure!(process.handles(libc::SIGQUIT), "the JVM takes no commands; start it without -Xrs");
    let [program, arguments @ ..] = jcmd(process, written).context("the folder's path is not UTF-8; choose another")?;
    let done = Command::new(program).args(arguments).process_group(0).output();
    let said = done.context("cannot run jcmd; put a JDK on the PATH")?;
    let said = String::from_utf8_lossy(&[said.stdout, said.stderr].concat()).replace('\n', " ");
    ensure!(read.exists() && said.contains("created"), "the JVM has written no dump: {said}");
    Ok(())
}

fn for_jvm(process: &Process, folder: &Path) -> Option<Vec<String>> {
    let (written, read) = process.place(folder, &format!("heap.{}.hprof", process.pid))?;
    let words: Option<Vec<String>> = jcmd(process, &written)?.iter().map(quoted).collect();
    Some(vec![words?.join(" "), format!("heapstats {}", quoted(&read)?)])
}

fn for_node(process: &Process, folder: &Path) -> Option<Vec<String>> {
    let (pid, options) = (process.pid, process.node_options());
    let signal = option_values(&options, &["--heapsnapshot-signal"]).pop();
    let known = [("SIGUSR2", libc::SIGUSR2), ("SIGUSR1", libc::SIGUSR1), ("SIGHUP", libc::SIGHUP)];
    let known = known.into_iter().chain([("SIGQUIT", libc::SIGQUIT), ("SIGPIPE", libc::SIGPIPE)]);
    let mut handled = known.filter(|&(name, number)| Some(name) == signal && process.handles(number));
    if let Some((name, _)) = handled.next() {
        let place = match option_values(&options, &["--diagnostic-dir"]).pop().map(Path::new) {
            Some(place) if place.is_absolute() => process.folder.join("root").join(place.strip_prefix("/").ok()?),
            place => process.folder.join("cwd").join(place.unwrap_or("".as_ref())),
        };
        // The name has the id that the process has in its own namespace.
        let id = if process.shares("pid") { format!("{pid}.*.") } else { String::new() };
        return Some(vec![
            format!("kill -{} {pid}", name.trim_start_matches("SIG")),
            format!("heapstats {}Heap.*.{id}heapsnapshot  # once it is written", quoted(place.join(""))?),
        ]);
    }
    // SIGUSR1 starts the inspector. Without a handler, or without a fixed port, no command is known to work.
    let address = inspector_address(&options).filter(|_| process.handles(libc::SIGUSR1))?;
    let enter = if process.shares("net") { String::new() } else { format!("nsenter --net --target {pid} ") };
    let path = folder.join(format!("heap.{pid}.heapsnapshot"));
    Some(vec![
        format!("kill -USR1 {pid} && {enter}node inspect {}  # opens its inspector", quoted(&address)?),
        format!("takeHeapSnapshot({})  // at its prompt", serde_json::to_string(&path).ok()?),
        format!("heapstats {}", quoted(&path)?),
    ])
}

/// The values that `options` give to any of these `names`, as `--name=value` or `--name value`.
fn option_values<'a>(options: &'a [String], names: &[&str]) -> Vec<&'a str> {
    let value = |(index, option): (usize, &'a String)| match option.split_once('=') {
        Some((name, value)) => names.contains(&name).then_some(value),
        // `--inspect` alone has no value.
        None => options.get(index + 1).filter(|_| option != "--inspect" && names.contains(&&**option)).map(|it| &**it),
    };
    options.iter().enumerate().filter_map(value).collect()
}

/// The host and port at which the inspector of a Node with these `options` is reached, unless it picks a port itself.
fn inspector_address(options: &[String]) -> Option<String> {
    let (mut host, mut port) = (INSPECTOR_HOST, INSPECTOR_PORT);
    for value in option_values(options, &["--inspect", "--inspect-port", "--debug-port"]) {
        match (value.rsplit_once(':'), value.parse()) {
            (Some((name, number)), _) => (host, port) = (name, number.parse().ok()?),
            (None, Ok(number)) => port = number,
            (None, Err(_)) => (host, port) = (value, INSPECTOR_PORT),
        }
    }
    let host = if host == "0.0.0.0" { INSPECTOR_HOST } else { host };
    (port != 0).then(|| format!("{host}:{port}"))
}

/// `word` as one word of a shell's command.
fn quoted(word: impl AsRef<Path>) -> Option<String> {
    Some(shlex::try_quote(word.as_ref().to_str()?).ok()?.into())
}

#[test]
fn the_inspector_is_where_the_options_put_it() {
    let address = |options: &str| inspector_address(&Vec::from_iter(options.split(' ').map(String::from)));
    assert_eq!(address("node --inspect app.js").as_deref(), Some("127.0.0.1:9229"));
    assert_eq!(address("--inspect-port 7000 --inspect=0.0.0.0:7001").as_deref(), Some("127.0.0.1:7001"));
    assert_eq!(address("--inspect=localhost --inspect-port=7000").as_deref(), Some("localhost:7000"));
    assert_eq!(address("--inspect-port=0"), None);
}
