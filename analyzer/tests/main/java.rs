//! Dumps from a JVM, against its own histogram; and made-up ones in the forms that it does not write.

use crate::support::*;

#[test]
fn sizes_are_the_jvm_s_own_in_every_layout() {
    let layouts: [&[&str]; 4] =
        [&[], &["-XX:-UseCompressedOops"], &["-XX:-UseCompressedClassPointers"], &["-XX:ObjectAlignmentInBytes=16"]];
    let folder = Folder::new();
    folder.run("javac", &["-d", ".", fixture("programs/Leaky.java").to_str().unwrap()]);
    for (index, flags) in layouts.into_iter().enumerate() {
        let java = folder.start_command(folder.command("java", flags).args(["-Xshare:off", "Leaky"]));
        let (pid, dump) = (java.child.id().to_string(), format!("dump{index}"));
        let path = folder.join(&dump).display().to_string();
        folder.run("jcmd", &[&[&*pid, "GC.heap_dump"], &["-gz=1"][..index % 2], &[&*path]].concat());
        let (histogram, report) = (folder.run("jcmd", &[&pid, "GC.class_histogram"]), folder.report(&dump));
        let theirs = |name: &str| {
            let row = histogram
                .lines()
                .map(|line| Vec::from_iter(line.split_whitespace()))
                .find(|row| row.get(3) == Some(&name));
            [1, 2].map(|column| row.as_ref().unwrap()[column].parse::<u64>().unwrap())
        };
        let names = [
            ("Leaky$Session", "Leaky$Session"),
            ("int[][]", "[[I"),
            ("double[]", "[D"),
            ("short[]", "[S"),
            ("java.lang.Thread", "java.lang.Thread"),
        ];
        for (name, signature) in names {
            assert_eq!(
                ["count", "shallow"].map(|key| named(&report["types"], name, key)),
                theirs(signature),
                "{name}, {flags:?}"
            );
        }
        let retained = |root| named(&report["roots"], root, "retained");
        assert!((800_016..=800_032).contains(&retained("Leaky.strong")), "a weak reference took it");
        assert!((400_016..402_000).contains(&retained("Leaky.serve (thread main)")));
        assert!(retained("Leaky.soft") < 100 && number(&report["unreachable_bytes"]) > 800_000);
        let sentence = report["suspects"][0]["sentence"].as_str().unwrap();
        assert!(
            sentence.contains("Leaky.SESSIONS") && sentence.ends_with("[values] → .inbox: 5,000 × byte[]"),
            "{sentence}"
        );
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
        assert!(report["notes"][0].as_str().unwrap().starts_with("1 dangling reference"), "{report}");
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
