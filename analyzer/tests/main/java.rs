//! Dumps from a JVM, against its own histogram; and made-up ones in the forms that it does not write.

use crate::support::*;
use serde_json::Value;

/// The version of the JDK on the `PATH`. `scripts/test-jdks` puts others there.
fn jdk_version(folder: &Folder) -> u32 {
    folder.run("java", &["--version"]).split([' ', '.', '-']).nth(1).unwrap().parse().unwrap()
}

/// A folder with the classes of `fixtures/programs/SOURCE`.
pub fn compiled(source: &str) -> Folder {
    let folder = Folder::new();
    folder.run("javac", &["--release", "17", "-d", ".", fixture("programs").join(source).to_str().unwrap()]);
    folder
}

/// Runs `java` with `arguments`, and writes its heap to `dump`. Returns the report, and the JVM's own histogram.
pub fn dump_of(folder: &Folder, arguments: &[&str], dump: &str, options: &[&str]) -> (Value, String) {
    let java = folder.start_command(folder.command("java", &["-Xmx512m"]).args(arguments));
    let (pid, path) = (java.child.id().to_string(), folder.join(dump).display().to_string());
    let jcmd = |command: &[&str]| folder.run("jcmd", &[&[&*pid], command].concat());
    jcmd(&[&["GC.heap_dump"], options, &[&*path]].concat());
    (folder.report(dump), jcmd(&["GC.class_histogram"]))
}

/// Compares the size of an instance of every class, and all the arrays that the fixtures make, with the `histogram`.
fn assert_as_in_histogram(report: &Value, histogram: &str, flags: &[&str]) {
    let mut compared = 0;
    for line in histogram.lines() {
        let [_, count, bytes, name, ..] = Vec::from_iter(line.split_whitespace())[..] else { continue };
        let (Ok(count), Ok(bytes)) = (count.parse::<u64>(), bytes.parse::<u64>()) else { continue };
        let arrays = [("[[I", "int[][]"), ("[D", "double[]"), ("[S", "short[]"), ("[F", "float[]")];
        let name = arrays.iter().find(|array| array.0 == name).map_or(name, |array| array.1);
        let ours = ["count", "shallow"].map(|key| named(&report["types"], name, key));
        if name.ends_with("[]") || name.ends_with("StackChunk") || name == "Leaky$Session" {
            assert_eq!(ours, [count, bytes], "{name}, {flags:?}");
        } else if ours[0] > 0 && name != "java.lang.Class" {
            // The JVM goes on between the two commands, so the counts of its own objects change.
            assert_eq!(ours[1] * count, bytes * ours[0], "{line}: {ours:?}, {flags:?}");
            compared += 1;
        }
    }
    assert!(compared > 100 && report["notes"] == serde_json::json!([]), "{compared}, {}", report["notes"]);
}

#[test]
fn sizes_are_the_jvm_s_own_with_every_collector() {
    let folder = compiled("Wasteful.java");
    let collectors: [&[&str]; 3] =
        [&["-XX:+UseG1GC"], &["-XX:+UseZGC"], &["-XX:+UseShenandoahGC", "-XX:-UseCompressedOops"]];
    let way = if jdk_version(&folder) >= 21 { "virtual" } else { "sparse" };
    for flags in collectors {
        let (report, histogram) = dump_of(&folder, &[flags, &["Wasteful", way]].concat(), &flags[0][5..], &[]);
        assert_as_in_histogram(&report, &histogram, flags);
        assert_eq!(named(&report["types"], "jdk.internal.vm.StackChunk", "count") >= 2000, way == "virtual");
    }
}

#[test]
fn waste_is_named_by_its_field() {
    let folder = compiled("Wasteful.java");
    let (report, _) = dump_of(&folder, &["Wasteful", "strings", "arrays", "sparse", "buffers"], "first", &[]);
    assert_finding(&report, "duplicates", ".country: 19,990 of 20,000 × java.lang.String");
    assert_finding(&report, "duplicates", ".weights: 9,996 of 10,000 × int[]");
    assert_finding(&report, "spare-capacity", ".children: 10,000 × java.util.ArrayList");
    assert_finding(&report, "direct-buffers", "30 MiB is outside the heap, in the direct buffers of Wasteful.ROWS");
    folder.heapstats(&["convert", "first", "-o", "image"]);
    crate::conformance::check(&std::fs::read(folder.join("image")).unwrap());
    assert_eq!(folder.report("image")["suspects"], report["suspects"]);

    let (report, _) = dump_of(&folder, &["Wasteful", "empty", "boxes"], "second", &[]);
    assert_finding(&report, "empty-containers", ".tags: 10,000 × java.util.HashMap");
    assert_finding(&report, "boxed-numbers", ".stamp: 200,000 × java.lang.Long");
}

#[test]
fn a_leaked_loader_is_held_through_an_instance_of_its_class() {
    let folder = compiled("Wasteful.java");
    let (report, _) = dump_of(&folder, &["Wasteful", "plugin"], "plugin", &[]);
    assert_finding(&report, "accumulation", "is shared by thread main → ");
    assert_finding(&report, "accumulation", ".value → (class) → Wasteful$Plugin.TABLE and other holders: 1 × long[]");
    let (id, _) = folder.objects("plugin").into_iter().find(|(_, row)| row.0 == "java.net.URLClassLoader").unwrap();
    let why = folder.heapstats(&["why", "plugin", &format!("{id:#x}")]);
    assert!(["thread main", "Wasteful$Plugin", "(class loader)"].iter().all(|step| why.contains(step)), "{why}");

    // The launcher of source files has a loader of its own, which is no leak.
    let (report, _) = dump_of(&folder, &[fixture("programs/Leaky.java").to_str().unwrap()], "source", &[]);
    assert_finding(&report, "accumulation", "held by Leaky.SESSIONS");
}

#[test]
fn garbage_that_fills_the_heap_is_a_finding() {
    let folder = compiled("Wasteful.java");
    let arguments = ["-XX:+UseSerialGC", "-Xmn200m", "Wasteful", "garbage"];
    let (report, _) = dump_of(&folder, &arguments, "garbage", &["-all"]);
    assert_finding(&report, "garbage", "is unreachable garbage, the most in ");
    let (report, _) = dump_of(&folder, &["Wasteful", "soft"], "soft", &[]);
    assert_finding(&report, "garbage", "soft or weak references, the most in 1 × long[]");
}

#[test]
fn objects_that_wait_for_a_blocked_finalizer_are_held() {
    let folder = compiled("Wasteful.java");
    let (report, histogram) = dump_of(&folder, &["Wasteful", "finalizers"], "stuck", &[]);
    // The histogram comes after one more collection.
    let survivors = histogram.lines().find(|line| line.ends_with("Wasteful$Connection")).unwrap();
    assert_eq!(survivors.split_whitespace().nth(1), Some("3500"));
    assert_finding(&report, "accumulation", "held by (waiting for finalize)");
    // One is being finalized, and the open ones do not wait.
    let retained = |root| named(&report["roots"], root, "retained") / (16 + 8016);
    assert_eq!([retained("(waiting for finalize)"), retained("Wasteful.OPEN")], [2999, 500]);
    assert!(number(&report["unreachable_bytes"]) < 1 << 20, "{:#?}", findings(&report));
}

#[test]
fn sizes_are_the_jvm_s_own_in_every_layout() {
    let folder = compiled("Leaky.java");
    let mut layouts: Vec<&[&str]> = vec![
        &[],
        &["-XX:-UseCompressedOops"],
        &["-XX:-UseCompressedClassPointers"],
        &["-XX:ObjectAlignmentInBytes=16"],
    ];
    if jdk_version(&folder) >= 25 {
        layouts.push(&["-XX:+UseCompactObjectHeaders"]);
    }
    for (index, flags) in layouts.into_iter().enumerate() {
        let (arguments, dump) = ([flags, &["-Xshare:off", "Leaky"]].concat(), format!("dump{index}"));
        let (report, histogram) = dump_of(&folder, &arguments, &dump, &["-gz=1"][..index % 2]);
        assert_as_in_histogram(&report, &histogram, flags);
        let retained = |root| named(&report["roots"], root, "retained");
        assert!((800_016..=800_032).contains(&retained("Leaky.strong")), "a weak reference took it");
        assert!((400_016..402_000).contains(&retained("Leaky.serve (thread main)")));
        assert!(retained("Leaky.soft") < 100 && number(&report["unreachable_bytes"]) > 800_000);
        let sentence = report["suspects"][0]["sentence"].as_str().unwrap();
        // The inboxes' share of the sessions depends on the layout.
        let expected = "is held by Leaky.SESSIONS → java.util.HashMap → [values]: 5,000 × Leaky$Session, in .inbox";
        assert!(sentence.replace(", mostly in", ", in").ends_with(expected), "{sentence}");
    }
    let whole = std::fs::read(folder.join("dump0")).unwrap();
    folder.write("cut", &whole[..whole.len() * 4 / 5]);
    let report = folder.report("cut");
    assert!(
        report["notes"][0].as_str().unwrap().contains("truncated")
            && named(&report["types"], "Leaky$Session", "count") > 0
    );
    folder.heapstats(&["convert", "cut", "-o", "converted"]);
    crate::conformance::check(&std::fs::read(folder.join("converted")).unwrap());
    ["cut", "converted"].iter().for_each(|dump| folder.refuses(&["check", dump, "--max-total=1G"], "is incomplete"));
}

/// A static field `Box.FIRST` holds a list of two, whose last link dangles; a JNI global holds an array.
fn made_up(version: &str, id_size: usize) -> Vec<u8> {
    let id = |id: u64| id.to_be_bytes()[8 - id_size..].to_vec();
    let word = |word: u32| word.to_be_bytes().to_vec();
    let record =
        |tag: u8, parts: &[Vec<u8>]| [vec![tag], word(0), word(parts.concat().len() as u32), parts.concat()].concat();
    let class = [
        vec![0x20],
        id(0x100),
        word(0),
        vec![0; 6 * id_size],
        word(id_size as u32 + 8),
        vec![0, 0, 0, 1],
        id(2),
        vec![2],
        id(0x200),
        vec![0, 2],
        id(3),
        vec![2],
        id(4),
        vec![11],
    ];
    let instance =
        |own, next| [vec![0x21], id(own), word(0), id(0x100), word(id_size as u32 + 8), id(next), vec![7; 8]].concat();
    let mut heap = vec![class.concat(), instance(0x200, 0x300), instance(0x300, 0x999), vec![0x01], id(0x400), id(1)];
    heap.extend(match version {
        "1.0.3" => [vec![0xfe], word(65), id(1), vec![0xc3], id(0x400), word(0), word(100), vec![10]].to_vec(),
        _ => vec![vec![0x23], id(0x400), word(0), word(100), vec![10], vec![0; 400]],
    });
    let mut file = [format!("JAVA PROFILE {version}\0").into(), word(id_size as u32), vec![0; 8]].concat();
    for (number, text) in (1..).zip(["Box", "FIRST", "next", "stamp"]) {
        file.extend(record(0x01, &[id(number), text.into()]));
    }
    file.extend(record(0x02, &[word(1), id(0x100), word(0), id(1)]));
    file.extend(if version == "1.0.1" {
        record(0x0c, &heap)
    } else {
        [record(0x1c, &heap), record(0x2c, &[])].concat()
    });
    file
}

#[test]
fn every_version_and_width_of_id_reads() {
    let folder = Folder::new();
    for (version, id_size, instance) in [("1.0.1", 4, 24), ("1.0.2", 4, 24), ("1.0.2", 8, 24), ("1.0.3", 4, 16)] {
        folder.write("heap", made_up(version, id_size));
        // For `scripts/fuzz`.
        std::env::var("SEEDS")
            .into_iter()
            .for_each(|seeds| folder.write(&format!("{seeds}/{version}-{id_size}"), made_up(version, id_size)));
        let report = folder.report("heap");
        assert_eq!(
            ["Box.FIRST", "(JNI global)"].map(|root| named(&report["roots"], root, "retained")),
            [2 * instance, 416]
        );
        let notes = report["notes"].to_string();
        assert!(notes.contains("1 dangling reference"), "{report}");
        assert_eq!(notes.contains("sizes assume compressed references"), id_size == 8);
    }
}

#[test]
fn a_damaged_dump_gets_a_report_or_an_error() {
    let (folder, whole) = (Folder::new(), made_up("1.0.3", 4));
    for at in 0..whole.len() {
        for bytes in [whole[..at].to_vec(), [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat()] {
            folder.write("heap", bytes);
            let output = folder.output(&["heap"]);
            assert!(matches!(output.status.code(), Some(0 | 2)), "byte {at}: {output:?}");
        }
        folder.write("heap", &whole[..at]);
        assert_eq!(folder.output(&["check", "heap", "--max-total=1G"]).status.code(), Some(2), "{at} bytes");
    }
}

#[test]
fn a_dump_by_pid_starts_with_the_jvm_s_own_command() {
    let folder = compiled("Leaky.java");
    std::fs::create_dir(folder.join("my dumps")).unwrap();
    let java = folder.start_command(&mut folder.command("java", &["-Xms128m", "-XX:+AlwaysPreTouch", "Leaky"]));
    let commands = java.advised_commands("my dumps/native");
    let report = folder.run("sh", &["-ec", &commands.join("\n").replace("\nheapstats ", "\n\"$0\" "), HEAPSTATS]);
    assert!(report.contains("held by Leaky.SESSIONS"), "{commands:?}: {report}");

    let native = folder.report("my dumps/native");
    assert_finding(&native, "runtime-heap", "where the JVM has its heap");
    assert!(number(&native["suspects"][0]["bytes"]) >= 128 << 20);
    assert_eq!(native["suspects"].to_string().matches("mapping").count(), 1, "{:#}", native["suspects"]);
    java.finish();
}
