//! Ruby's dumps, against what Ruby says of itself. `scripts/test-rubies` runs these in every version.

use crate::support::*;
use std::collections::HashMap;

fn ruby() -> String {
    std::env::var("HEAPSTATS_TEST_RUBY").unwrap_or("ruby".into())
}

/// Runs `shop.rb`, which leaves `1.json` and `2.json`. Returns its figures.
fn shop(folder: &Folder, mode: &str) -> HashMap<String, u64> {
    let said =
        succeed(folder.command(ruby(), &[fixture("ruby/shop.rb").to_str().unwrap(), mode]).env("SECRET", SECRET));
    said.lines()
        .map(|line| line.rsplit_once(' ').unwrap())
        .map(|(name, it)| (name.into(), it.parse().unwrap()))
        .collect()
}

#[track_caller]
fn assert_near(name: &str, got: u64, wanted: u64) {
    assert!(got.abs_diff(wanted) <= wanted / 50, "{name}: {got}, and Ruby says {wanted}");
}

#[test]
fn sizes_are_those_of_memsize_of_all() {
    let folder = Folder::new();
    let (figures, report) = (shop(&folder, "plain"), folder.report("2.json"));
    assert_eq!(named(&report["types"], "Shop::Session", "shallow"), figures["Shop::Session"]);
    assert_eq!(named(&report["types"], "Shop::Session", "count"), 2000);
    assert_near("String", named(&report["types"], "String", "shallow"), figures["String"]);
    let visible =
        folder.json(&["query", "2.json", "SELECT sum(shallow) AS bytes FROM objects WHERE type NOT LIKE '(%'"]);
    assert_near("all", number(&visible[0]["bytes"]), figures["all"]);
    for root in ["Shop", "Shop::Cache", "global variables", "threads"] {
        assert_near(root, named(&report["roots"], root, "retained"), figures[root]);
    }
    assert!(number(&report["unreachable_bytes"]) < 20_000, "{}", report["unreachable_bytes"]);
    assert_first(&report, &["held by Shop ", "2,000 × Shop::Session"]);
    assert!(named(&report["roots"], "top-level constants", "retained") > 300_000);
    assert!(!report["roots"].to_string().contains("Shop::Old"));

    folder.heapstats(&["convert", "2.json", "-o", "image"]);
    assert!(folder.read("2.json").contains(SECRET) && !report.to_string().contains(SECRET));
    assert_holds_none_of(&std::fs::read(folder.join("image")).unwrap(), SECRET);
    assert_eq!(folder.report("image")["suspects"], report["suspects"]);
}

#[test]
fn traced_allocations_give_lines() {
    let (folder, source) = (Folder::new(), std::fs::read_to_string(fixture("ruby/shop.rb")).unwrap());
    let line = |mark: &str| format!("shop.rb:{}", source.lines().position(|line| line.contains(mark)).unwrap() + 1);
    shop(&folder, "traced");
    for (arguments, key) in [(&["2.json"][..], "suspects"), (&["diff", "1.json", "2.json"], "growth")] {
        let first = folder.json(arguments)[key][0].to_string();
        assert!(first.contains(&format!("held by Shop ({})", line("SESSIONS = "))), "{first}");
        assert!(first.contains(&line("# fills")), "{first}");
    }
}

#[test]
fn the_manuals_recipe_gives_a_finding() {
    let (folder, [recipe], [commands]) = (Folder::new(), examples("ruby.md", "ruby"), examples("ruby.md", "sh"));
    let program = "ROWS = Array.new(9000) { 'x' * 1000 }; puts 'ready'; $stdout.flush; $stdin.read";
    folder.write("app.rb", format!("{recipe}{program}"));
    let program = folder.start_command(&mut folder.command(ruby(), &["app.rb"]));
    let (pid, (signal, report)) = (program.child.id().to_string(), commands.split_once('\n').unwrap());
    folder.run("sh", &["-c", &signal.replace("4211", &pid)]);
    wait_until("the dump", || folder.names().len() > 1);
    program.finish();
    let report = succeed(folder.command("sh", &["-c", report]).env("PATH", path_with_heapstats()));
    assert!(report.contains("held by top-level constants (app.rb:8)"), "{report}");
}

#[test]
fn a_file_is_read_however_it_was_saved_and_refused_unless_it_is_whole() {
    let folder = Folder::new();
    shop(&folder, "plain");
    let (text, bytes) = (folder.read("1.json"), folder.report("1.json")["bytes"].clone());
    let lines = Vec::from_iter(text.lines());
    let pretty = |line: &&str| format!("{:#}\n", serde_json::from_str::<serde_json::Value>(line).unwrap());
    for saved in
        [format!("\u{feff}{}", text.replace('\n', "\r\n")), lines.iter().map(pretty).collect(), text.trim_end().into()]
    {
        folder.write("saved", saved);
        assert_eq!(folder.report("saved")["bytes"], bytes);
    }
    let objects = lines.iter().filter(|line| !line.contains(r#""root":"#));
    for (damaged, expected) in [
        (lines[..900].join("\n") + "\n{\"address\":", "line 901 is no whole record"),
        (lines[..lines.len() / 2].join("\n"), "lead to no object"),
        (text.repeat(2), "two Ruby dumps"),
        (Vec::from_iter(objects.copied()).join("\n"), "without `since:`"),
    ] {
        folder.write("damaged", damaged);
        folder.refuses(&["damaged"], expected);
    }
    folder.refuses(&["export", "--format", "folded", "2.json", "-o", "1.json"], "a Ruby heap dump");
}
