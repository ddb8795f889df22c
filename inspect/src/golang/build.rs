//! The build info that `go version -m` prints: the release of Go, and the modules that went into the program.

use super::{names, take_text};
use crate::process::Module;
use object::{Object, ObjectSection};

/// The texts follow a header of this size.
const HEADER: usize = 32;

/// How a Go program was built.
pub struct Build {
    /// As `runtime.Version` gives it: `go1.24.2`, perhaps with experiments after it.
    pub version: String,
    /// The number after `go1.`.
    pub minor: u32,
    /// The import paths below which the user's packages are.
    users_paths: Vec<String>,
}

impl Build {
    /// The build info of `module`, if Go built it. Before Go 1.18 it has no version.
    pub fn read(module: &Module) -> Option<Self> {
        let section = module.file.as_ref()?.elf().section_by_name(".go.buildinfo")?;
        let mut rest = section.data().ok()?.get(HEADER..).unwrap_or_default();
        let [version, modules] = [(); 2].map(|()| String::from_utf8_lossy(take_text(&mut rest).unwrap_or_default()));
        Some(Self::parse(&version, &modules))
    }

    fn parse(version: &str, modules: &str) -> Self {
        let digits =
            version.split_once("go1.").and_then(|(_, rest)| rest.split(|it: char| !it.is_ascii_digit()).next());
        let mut users_paths = Vec::new();
        let mut last_dependency = "";
        for line in modules.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                // The first line starts with a marker. A module without a version is one of the workspace's.
                [key, path] if key.ends_with("path") => users_paths.push(path.into()),
                ["mod", path, ..] | ["dep", path, "(devel)", ..] => users_paths.push(path.into()),
                ["dep", path, ..] => last_dependency = path,
                ["=>", folder, ..] if folder.starts_with(['.', '/']) => users_paths.push(last_dependency.into()),
                _ => {}
            }
        }
        Self { version: version.into(), minor: digits.and_then(|it| it.parse().ok()).unwrap_or(0), users_paths }
    }

    /// Whether objects have their pointer maps in their spans or in headers, as they do since Go 1.22.
    pub fn has_allocation_headers(&self) -> bool {
        self.minor >= 22 && !self.version.contains("noallocheaders")
    }

    /// Whether the user wrote the package that has this import `path`.
    pub fn is_users_package(&self, path: &str) -> bool {
        let is_below = |top: &String| path.strip_prefix(top).is_some_and(|it| it.is_empty() || it.starts_with('/'));
        path == "main" || !path.is_empty() && self.users_paths.iter().any(is_below)
    }

    /// Whether the user wrote the function, the variable or the type whose name, with its import path, is `symbol`.
    pub fn is_users_symbol(&self, symbol: &str) -> bool {
        self.is_users_package(&names::package_of(symbol))
    }
}

#[test]
fn the_user_s_packages_are_those_of_the_main_module_and_of_local_ones() {
    let modules = "0w\u{fffd}path\texample.com/shop/cmd/api\nmod\texample.com/shop\t(devel)\t\n\
        dep\texample.com/shopping\tv1.2.0\th1:x\ndep\texample.com/base\tv0.1.0\n=>\t../base\t(devel)\t\n";
    let build = Build::parse("go1.25rc1 X:greenteagc", modules);
    assert_eq!(build.minor, 25);
    let symbols = ["main.run", "example.com/shop/cart.(*Cart).Add", "example.com/base.Log", "example.com/shopping.F"];
    assert_eq!(symbols.map(|symbol| build.is_users_symbol(symbol)), [true, true, true, false]);
    assert!(!build.is_users_symbol("slices.Sort[example.com/shop.Item]"));
}
