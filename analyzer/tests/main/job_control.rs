//! Terminals, shells and `exec`: the signal means what it would without heapstats, or else it dumps.

use crate::runtimes::{link, with_libraries};
use crate::support::*;
use std::fs::File;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Child;

/// A session with a terminal of its own.
struct Terminal {
    keyboard: File,
    leader: Child,
}

impl Terminal {
    fn open(folder: &Folder, command: &[&str]) -> Self {
        let keyboard = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx").unwrap();
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&keyboard);
        // SAFETY: the descriptor is open, and the one that comes back is new.
        let screen = unsafe {
            assert_eq!(libc::unlockpt(descriptor), 0);
            File::from_raw_fd(libc::ioctl(
                descriptor,
                libc::TIOCGPTPEER,
                libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC,
            ))
        };
        let mut session = folder.command("env", &["--default-signal=HUP", "setsid", "--ctty"]);
        session.args(command).stdin(screen.try_clone().unwrap()).stdout(screen.try_clone().unwrap()).stderr(screen);
        Self { keyboard, leader: session.env("H", HEAPSTATS).env("HISTFILE", "").spawn().unwrap() }
    }

    fn with_bash(folder: &Folder) -> Self {
        Self::open(folder, &["bash", "--norc", "-i"])
    }

    fn type_line(&mut self, line: &str) {
        writeln!(self.keyboard, "{line}").unwrap();
    }

    fn close(self) -> Child {
        self.leader
    }
}

/// A script that writes its process id to the file `pid`, and then becomes a program that only waits.
const SLEEPER: &str = "echo $$ > pid; exec sleep 200";

/// Positions among the fields of `/proc/PID/stat` that follow the name.
const STATE: usize = 0;
const TERMINAL: usize = 4;

fn stat_field(pid: i32, position: usize) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit(") ").next()?.split(' ').nth(position).map(String::from)
}

fn state(pid: i32) -> Option<char> {
    stat_field(pid, STATE)?.chars().next()
}

fn await_sleeper(folder: &Folder) -> i32 {
    let pid = || std::fs::read_to_string(folder.join("pid")).ok()?.trim().parse::<i32>().ok();
    let sleeps =
        |pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains("(sleep) S"));
    wait_until("the program", || pid().is_some_and(sleeps));
    pid().unwrap()
}

fn await_end(pid: i32) {
    wait_until("the program to die of the hang-up", || matches!(state(pid), None | Some('Z')));
}

fn assert_dumps_and_lives(folder: &Folder, pid: i32) {
    // The kernel would merge our signal with a hang-up that is still pending.
    let status = || std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    wait_until("the hang-up to be delivered", || status().contains("ShdPnd:\t0000000000000000"));
    let before = folder.names().len();
    send(pid, libc::SIGHUP);
    wait_until("a dump", || folder.names().len() > before);
    assert!(!matches!(state(pid), None | Some('Z')));
    send(pid, libc::SIGKILL);
}

#[test]
fn a_job_dies_with_its_terminal_but_not_of_a_typed_signal() {
    for (ampersand, shell_is_told_first) in [("", false), ("&", false), ("&", true)] {
        let folder = Folder::new();
        let mut terminal = Terminal::with_bash(&folder);
        terminal.type_line(&format!("$H run -- sh -c '{SLEEPER}' {ampersand}"));
        let pid = await_sleeper(&folder);
        if !ampersand.is_empty() {
            terminal.type_line("kill -HUP %1");
            wait_until("a dump", || folder.join("dump.bin").exists());
            await_end_of_dump(pid);
        }
        if shell_is_told_first {
            send(terminal.leader.id() as i32, libc::SIGHUP);
            await_end(pid);
        }
        terminal.close().wait().unwrap();
        await_end(pid);
    }
}

/// The shell passes a hang-up on, before or after it has lost the terminal. Without a shell, the kernel sends it.
#[test]
fn a_hang_up_reaches_a_program_that_has_a_use_for_it() {
    let folder = with_libraries();
    link(&folder, "programs/own_signal.c", "-DLINKED $shared");
    folder.compile("gcc", "own_signal.c", "own", &[]);
    let under_run = ["handler", "sigwait", "signalfd", "sigsuspend", "late"].map(|way| format!("$H run ./own {way}"));
    for command in under_run.iter().map(String::as_str).chain(["./program handler"]) {
        for (has_shell, shell_is_told_first) in [(false, false), (true, false), (true, true)] {
            let line = format!("{command} > claims");
            let mut terminal = match has_shell {
                true => Terminal::with_bash(&folder),
                false => Terminal::open(&folder, &["sh", "-c", &format!("exec {line}")]),
            };
            terminal.type_line(&format!("{line} & wait"));
            wait_until("the program", || std::fs::read(folder.join("claims")).is_ok_and(|said| said == b"ready\n"));
            if shell_is_told_first {
                send(terminal.leader.id() as i32, libc::SIGHUP);
                terminal.leader.wait().unwrap();
            }
            terminal.close().wait().unwrap();
            wait_until(&format!("{command} to hear it: {has_shell} {shell_is_told_first}"), || {
                folder.join("heard").exists()
            });
            assert_eq!(folder.read("heard"), if has_shell { "sent" } else { "kernel" }, "{command}");
            folder.run("rm", &["heard", "claims"]);
        }
        // After a dump, any thread might have got the signal.
        assert!(!command.contains(" run ") || !folder.join("dump.bin").exists(), "{command}");
    }
}

/// For a runtime with a handler of its own. `command` starts a fixture, which says when it is ready.
pub fn assert_dies_with_its_terminal(folder: &Folder, command: &str) {
    let mut terminal = Terminal::with_bash(folder);
    terminal.type_line(&format!("{command} > claims & echo $! > pid"));
    let has = |name, text| std::fs::read_to_string(folder.join(name)).is_ok_and(|found| found.ends_with(text));
    wait_until("the program", || has("claims", "ready\n") && has("pid", "\n"));
    let pid: i32 = folder.read("pid").trim().parse().unwrap();
    terminal.type_line("kill -HUP $!");
    wait_until("a dump", || folder.join(format!("heap.dump.{pid}.1")).exists());
    terminal.close().wait().unwrap();
    await_end(pid);
}

#[test]
fn a_program_that_has_outlived_its_terminal_can_be_dumped() {
    for line in
        ["nohup $H run -- sh -c 'SLEEPER' &", "$H run -- nohup sh -c 'SLEEPER' &", "$H run -- sh -c 'SLEEPER' & disown"]
    {
        let folder = Folder::new();
        let mut terminal = Terminal::with_bash(&folder);
        terminal.type_line(&format!("{}\ntouch typed", line.replace("SLEEPER", SLEEPER)));
        let pid = await_sleeper(&folder);
        wait_until("the shell", || folder.join("typed").exists());
        terminal.close().wait().unwrap();
        assert_dumps_and_lives(&folder, pid);
    }

    let folder = Folder::new();
    let terminal = Terminal::open(&folder, &["nohup", HEAPSTATS, "run", "--", "sh", "-c", SLEEPER]);
    let pid = await_sleeper(&folder);
    let mut leader = terminal.close();
    wait_until("the hang-up", || stat_field(pid, TERMINAL).as_deref() == Some("0"));
    assert_dumps_and_lives(&folder, pid);
    leader.wait().unwrap();
}

/// A shell cannot trap a signal that it found ignored, so that shows what it inherited.
#[test]
fn every_way_to_execute_hands_an_ignored_signal_down() {
    let folder = Folder::new();
    folder.compile("gcc", "launcher.c", "launcher", &[]);
    let script = "echo $1$2$3$4$5$6$7; env -u LD_PRELOAD grep SigIgn /proc/self/status";
    let ways = "execl execlp execle execv execvp execve execvpe fexecve vfork posix_spawn posix_spawnp system popen";
    for way in ways.split(' ') {
        for (action, is_ignored) in [("--ignore-signal=HUP", 1), ("--default-signal=HUP", 0)] {
            let printed = folder.run("env", &[action, HEAPSTATS, "run", "./launcher", way, script]);
            let ignored = printed.strip_prefix("1234567\nSigIgn:\t").unwrap_or_else(|| panic!("{way}: {printed}"));
            assert_eq!(u64::from_str_radix(ignored.trim(), 16).unwrap() & 1, is_ignored, "{way}");
        }
    }
}

#[test]
fn the_first_process_keeps_the_library() {
    let folder = Folder::with_traps();
    let replace_preload = format!("LD_PRELOAD={} exec ./traps plain", library("libjemalloc.so.2"));
    let commands: [&[&str]; 3] = [
        &["env", "-i", "./traps", "plain"],
        &["env", "-u", "HEAPSTATS_DIR", "-C", "/", "sh", "-c", "exec $0 plain", "TRAPS"],
        &["sh", "-c", &replace_preload],
    ];
    let traps = folder.join("traps");
    for command in commands {
        let command =
            Vec::from_iter(command.iter().map(|&word| if word == "TRAPS" { traps.to_str().unwrap() } else { word }));
        let mut program = folder.start(&command);
        let dump = program.dump();
        program.check(&dump);
        program.finish();
    }
}

#[test]
fn any_other_loss_of_the_library_is_said_once() {
    let folder = Folder::new();
    folder.compile("gcc", "launcher.c", "static", &["-static"]);
    let stderr = |script: &str| {
        let output = folder.output(&["run", "sh", "-c", script]);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    // Without the command, nothing can stand in for a static program.
    let cases = [
        ("HEAPSTATS_COMMAND=/absent exec env ./static execv true", "./static is statically linked"),
        (
            "HEAPSTATS_COMMAND=/absent sh -c './static execv true; ./static execv true; true'",
            "./static is statically linked",
        ),
        ("env -i /bin/true; true", "/bin/true is started without heapstats"),
    ];
    for (script, expected) in cases {
        let said = stderr(script);
        assert!(said.contains(expected) && said.contains("heapstats dump PID") && said.lines().count() == 1, "{said}");
    }
    // What a program reads from its child is not ours to add to.
    assert_eq!(stderr("test -z \"$(env -i /bin/true 2>&1)\"; /absent 2>/dev/null; true"), "");
}

#[test]
fn suspending_heapstats_does_not_freeze_the_program() {
    let folder = Folder::with_traps();
    let program = folder.start_command(&mut folder.command("./traps", &["large"]));
    let target = program.child.id() as i32;
    for signal in [libc::SIGTSTP, libc::SIGSTOP] {
        // The pause is short, so it may take some tries to catch it.
        wait_until("a dump that is caught in its pause", || {
            let mut dump = folder.command(HEAPSTATS, &["dump", &target.to_string(), "-o", "image"]);
            let mut dump = folder.spawn(std::os::unix::process::CommandExt::process_group(&mut dump, 0));
            while state(target) != Some('t') && dump.child.try_wait().unwrap().is_none() {}
            let is_caught = state(target) == Some('t');
            if is_caught {
                dump.signal(signal);
                wait_until("the program to go on", || state(target) == Some('S'));
            }
            if is_caught && signal == libc::SIGTSTP {
                // On a busy machine it may have ended first, or its own SIGCONT may have cancelled the signal.
                let state = || state(dump.child.id() as i32);
                wait_until("heapstats to be suspended or to end", || matches!(state(), Some('T' | 'Z') | None));
                return state() == Some('T');
            }
            is_caught
        });
    }
    program.finish();
}

/// The kernel discards the pending signal, which silences the timer that has sent it.
#[test]
fn a_stop_that_finds_a_signal_to_resume_pending_is_undone_too() {
    let folder = Folder::with_traps();
    let program = folder.start_command(&mut folder.command("./traps", &["plain"]));
    let slowly = ["-D", "-f", "-o", "calls", "-e", "trace=ptrace", "-e", "inject=ptrace:delay_exit=200000"];
    let mut command = folder.command("env", &["--block-signal=CONT", "strace"]);
    let dump = folder.spawn(command.args(slowly).args([HEAPSTATS, "dump", &program.child.id().to_string()]));
    let is_pending =
        || u64::from_str_radix(&status_field(dump.child.id(), "ShdPnd"), 16).unwrap() >> (libc::SIGCONT - 1) & 1 != 0;
    wait_until("the pause", || {
        is_pending() && state(program.child.id() as i32) == Some('t') || folder.join("dump.bin").exists()
    });
    dump.signal(libc::SIGSTOP);
    wait_until("the program to go on", || state(program.child.id() as i32) == Some('S'));
    program.finish();
}

#[test]
fn a_small_child_does_not_inherit_its_parents_size() {
    let folder = Folder::new();
    let script = "import subprocess; held = b'x' * (200 << 20); subprocess.run(['sleep', '1']); print('ready', flush=True); input()";
    let mut program = folder.start(&["--above", "190MiB", "/usr/bin/python3", "-c", script]);
    let dump = program.await_dump();
    assert!(folder.names().iter().all(|name| [&*dump, "dump.bin"].contains(&&**name)), "{:?}", folder.names());
    program.finish();
}
