//! Completions in the real bash, and man pages in the real groff.

use crate::support::*;

#[test]
fn bash_completes_commands_and_options() {
    let script = "source <(\"$0\" completions bash); COMP_WORDS=(heapstats \"$@\"); COMP_CWORD=$#; \
                  _heapstats heapstats \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\"; echo \"${COMPREPLY[*]}\"";
    let complete = |words: &[&str]| Folder::new().run("bash", &[&["-c", script, HEAPSTATS], words].concat());
    assert_eq!(complete(&["di"]), "diff\n");
    assert_eq!(complete(&["dump", "--wa"]), "--wasm-memory\n");
    assert_eq!(complete(&["export", "--format", "pp"]), "pprof\n");
}

#[test]
fn each_command_has_a_man_page() {
    let folder = Folder::new();
    folder.heapstats(&["man", "-o", "pages"]);
    assert_eq!(folder.heapstats(&["man"]), folder.read("pages/heapstats.1"));
    for (page, option) in [("heapstats", "--json"), ("heapstats-run", "--passive"), ("heapstats-dump", "--core")] {
        let text = folder.run("groff", &["-k", "-man", "-Tascii", "-P-cbou", &format!("pages/{page}.1")]);
        assert!(text.contains(option) && text.contains("Example"), "{text}");
    }
}
