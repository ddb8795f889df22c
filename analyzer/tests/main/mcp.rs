//! `heapstats mcp`, started with the manual's settings by the protocol's own client for Python.

use crate::growing::built;
use crate::support::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::ChildStdout;

struct Assistant<'a> {
    client: Running<'a>,
    answers: BufReader<ChildStdout>,
    tools: Value,
}

impl<'a> Assistant<'a> {
    fn new(folder: &'a Folder, options: &[&str]) -> Self {
        let ([settings], script) = (examples("assistants.md", "json"), fixture("peers/assistant.py"));
        let mut command = folder.command(python_with_libraries(), &[script.to_str().unwrap(), &settings]);
        let mut client = folder.spawn(command.args(options).env("PATH", path_with_heapstats()));
        let answers = BufReader::new(client.child.stdout.take().unwrap());
        let mut assistant = Self { client, answers, tools: Value::Null };
        assistant.tools = assistant.read();
        assistant
    }

    fn read(&mut self) -> Value {
        serde_json::from_str(&(&mut self.answers).lines().next().expect("the client has ended").unwrap()).unwrap()
    }

    fn call(&mut self, tool: &str, arguments: Value, seconds: u32) -> Result<String, String> {
        writeln!(self.client.child.stdin.as_ref().unwrap(), "{}", json!([tool, arguments, seconds])).unwrap();
        let (is_error, text) = serde_json::from_value(self.read()).unwrap();
        if is_error { Err(text) } else { Ok(text) }
    }

    fn ask(&mut self, tool: &str, arguments: Value) -> String {
        self.call(tool, arguments, 120).unwrap()
    }

    /// All the pages of an answer together.
    fn ask_all(&mut self, tool: &str, mut arguments: Value) -> String {
        let mut whole = String::new();
        for page in 1.. {
            arguments["page"] = page.into();
            let text = self.ask(tool, arguments.clone());
            assert!(text.lines().count() <= 61);
            let Some(text) = text.strip_suffix(&format!("[more on page {}]", page + 1)) else { return whole + &text };
            whole += text;
        }
        unreachable!()
    }

    #[track_caller]
    fn is_refused(&mut self, tool: &str, arguments: Value, expected: &str) {
        let answer = self.call(tool, arguments, 120);
        assert!(answer.as_ref().is_err_and(|error| error.contains(expected)), "{answer:?}");
    }
}

fn start(folder: &Folder) -> Running<'_> {
    folder.start_command(&mut folder.command("prlimit", &["--data=2000000000", "./program", "table"]))
}

#[test]
fn the_tools_answer_as_the_commands_do() {
    let folder = built(&["-g"]);
    let program = start(&folder);
    for name in ["old", "new"] {
        std::thread::sleep(std::time::Duration::from_millis(700));
        program.dump_as(name);
    }
    let mut assistant = Assistant::new(&folder, &["--threads", "1"]);
    assert_eq!(
        Vec::from_iter(assistant.tools.as_object().unwrap().keys()),
        ["findings", "diff", "why", "object", "sql"]
    );
    assert_eq!(assistant.tools["why"]["inputSchema"]["required"], json!(["dump", "subject"]));
    let first = assistant.ask("findings", json!({"dumps": ["new"]}));
    assert!(first.contains("held by table") && first.contains("growing.c:17"), "{first}");
    let many = "SELECT id, shallow FROM objects LIMIT 200";
    for (tool, arguments, command) in [
        ("findings", json!({"dumps": ["old", "new"]}), &["old", "new"][..]),
        ("findings", json!({"dumps": ["new"], "focus": "request"}), &["new", "--focus", "request"]),
        ("diff", json!({"old": "old", "new": "new"}), &["diff", "old", "new"]),
        ("why", json!({"dump": "new", "subject": "request"}), &["why", "new", "request"]),
        ("sql", json!({"dump": "new", "sql": many}), &["query", "new", many]),
    ] {
        assert_eq!(assistant.ask_all(tool, arguments), folder.heapstats(command));
    }

    let largest = folder.json(&["query", "new", "SELECT id FROM objects WHERE type = 'request*[]'"]);
    let array = assistant.ask("object", json!({"dump": "new", "id": largest[0]["id"].to_string()}));
    assert!(
        array.contains("at table → .items") && array.contains("growing.c:17") && array.contains(" more"),
        "{array}"
    );
    let item = array.lines().find(|line| line.contains("[items]")).unwrap().split(' ').find(|it| it.starts_with("0x"));
    let item = assistant.ask("object", json!({"dump": "new", "id": item}));
    assert!(item.starts_with("request 0x") && item.contains("growing.c:12") && item.contains("request*[]"), "{item}");

    // A dump stays loaded until its file changes.
    let count = json!({"dump": "old", "sql": "SELECT count(*) FROM objects"});
    let (before, file) = (assistant.ask("sql", count.clone()), folder.join("old").metadata().unwrap());
    folder.write("old", vec![0; file.len() as usize]);
    std::fs::File::open(folder.join("old")).unwrap().set_modified(file.modified().unwrap()).unwrap();
    assert_eq!(assistant.ask("sql", count.clone()), before);
    program.dump_as("later");
    std::fs::rename(folder.join("later"), folder.join("old")).unwrap();
    assert_ne!(assistant.ask("sql", count), before);

    assistant.is_refused("dump", json!({"pid": program.child.id()}), "--live DIR");
    assistant.is_refused("findings", json!({"dumps": ["/dev/stdin"]}), "/dev/stdin");
    assistant.is_refused("findings", json!({"dumps": ["program"]}), "it is a program");
    assistant.is_refused("why", json!({"dump": "new"}), "subject");
    assistant.is_refused("why", json!({"dump": "new", "subject": "request", "page": 9}), "ends on page 1");
    assistant.is_refused("sql", json!({"dump": "new", "sql": "DROP TABLE objects"}), "can only read");
    // An endless query gives its first page, and one that gives no row ends when it is cancelled.
    let endless = |what| json!({"dump": "new", "sql": format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {what} FROM n")});
    assert!(assistant.ask("sql", endless("i")).ends_with("[more on page 2]"));
    assert_eq!(assistant.call("sql", endless("max(i)"), 1), Err("gave up".into()));
    assert_eq!(assistant.ask("findings", json!({"dumps": ["new"]})), first);
}

#[test]
fn a_live_server_dumps_and_watches() {
    let folder = built(&["-g"]);
    let (program, mut assistant) = (start(&folder), Assistant::new(&folder, &["--live", "dumps"]));
    let pid = program.child.id();
    assert_eq!(assistant.tools["dump"]["annotations"]["readOnlyHint"], false);
    assistant.is_refused("dump", json!({}), "resident  name");
    let said = assistant.ask("dump", json!({"pid": pid}));
    assert!(
        said.contains(&format!("wrote heap.dump.{pid}.1")) && said.contains(folder.join("dumps").to_str().unwrap()),
        "{said}"
    );
    assert!(assistant.ask("findings", json!({"dumps": ["dumps"]})).contains("request"));
    let answer = assistant.ask("watch", json!({"pid": pid, "seconds": 6}));
    assert!(answer.contains("held by table"), "{answer}");
}
