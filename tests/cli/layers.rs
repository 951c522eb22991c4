//! The architecture's layers: a module imports only from its own and from those before it, and pure ones do no I/O.

use std::path::{Path, PathBuf};

const PURE: [&[&str]; 4] = [
    &["time", "template", "attempt", "policy"],
    &["limiter", "headers", "provider", "workload", "summary"],
    &["stats", "client", "judge"],
    &["plan", "fit", "audit", "compare"],
];
const IMPURE: [&[&str]; 4] = [
    &["clock", "live", "scenario", "report"],
    &["results", "logs", "kubernetes"],
    &["load", "mock", "check", "probe"],
    &["cli", "lib", "main"],
];
const IO: [&str; 11] = [
    "tokio",
    "std::fs",
    "std::net",
    "std::env",
    "std::process",
    "println!",
    "Instant::now",
    "SystemTime::now",
    "Timestamp::now",
    "rand::rng(",
    "rand::random",
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] })
        .filter(|path| path.extension().is_some_and(|end| end == "rs"))
        .collect()
}

fn layer(module: &str) -> Option<usize> {
    PURE.iter().chain(&IMPURE).position(|modules| modules.contains(&module))
}

/// Whether its parent declares it, or a folder that it is in, for tests only.
fn is_for_tests(file: &Path, root: &Path) -> bool {
    file.ancestors().take_while(|path| *path != root).any(|path| {
        let (name, parent) = (path.file_stem().unwrap().to_str().unwrap(), path.parent().unwrap());
        let declarations = std::fs::read_to_string(parent.join("mod.rs"))
            .or_else(|_| std::fs::read_to_string(parent.with_extension("rs")));
        let declarations = declarations.unwrap_or_default().replace("pub(crate) ", "").replace("pub ", "");
        declarations.contains(&format!("#[cfg(test)]\nmod {name};"))
    })
}

#[test]
fn imports_run_one_way_and_pure_modules_do_no_io() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    for file in sources(&root).into_iter().filter(|file| !is_for_tests(file, &root)) {
        let name = file.strip_prefix(&root).unwrap();
        let module = name.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let own = layer(module).unwrap_or_else(|| panic!("give {module} a layer"));
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        for line in code {
            let paths = line
                .split("crate::")
                .skip(1)
                .filter_map(|rest| rest.split(if rest.starts_with('{') { '}' } else { ':' }).next());
            let imported = paths.flat_map(|path| {
                path.split(|c: char| !c.is_alphanumeric() && c != '_').take(if path.starts_with('{') { 99 } else { 1 })
            });
            let reaches_up = imported.into_iter().any(|module| layer(module) > Some(own));
            if reaches_up || (own < PURE.len() && IO.iter().any(|word| line.contains(word))) {
                faults.push(format!("{}: {}", name.display(), line.trim()));
            }
        }
    }
    assert_eq!(faults, Vec::<String>::new());
}
