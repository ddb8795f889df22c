//! The dumps that `fixtures/aarch64/init` has taken under a real arm64 kernel.

use crate::support::*;

#[test]
#[ignore = "scripts/test-aarch64 takes the dumps"]
fn every_claim_holds() {
    let folder = Folder::new();
    folder.run("tar", &["xzf", &std::env::var("AARCH64_RESULTS").unwrap()]);
    let names = folder.names();
    let cases = Vec::from_iter(names.iter().filter_map(|name| name.strip_suffix(".claims")));
    let claims = |case: &str| -> Vec<String> {
        folder.read(&format!("{case}.claims")).lines().take_while(|&line| line != "ready").map(String::from).collect()
    };
    for case in &cases {
        folder.check(&claims(case), &format!("{case}.heap"));
        assert_eq!(folder.read(&format!("{case}.end")), "0\n", "{case}");
    }
    assert!(cases.len() >= 20, "{cases:?}");
    // The cores must give the same on this machine's processor.
    let root = std::env::var("AARCH64_ROOT").unwrap();
    for case in ["c-core", "cpp-core"] {
        folder.heapstats(&["dump", "--core", &format!("{case}.core"), "--sysroot", &root, "-o", "converted"]);
        folder.check(&claims(case), "converted");
    }
}
