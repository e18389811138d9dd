//! No crate's top-level modules import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::{Item, UseTree};

/// The names that `tokens`, which lie `depth` modules down, take from the crate's root.
fn imports(tokens: TokenStream, depth: usize) -> Vec<String> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is = |at: Option<usize>, word| matches!(at.map(|at| &tokens[at]), Some(TokenTree::Ident(it)) if it == word);
    let found = tokens.iter().enumerate().flat_map(|(at, token)| {
        // A segment and its `::` are three tokens.
        let follows = |segments: usize, word| is(at.checked_sub(3 * segments), word);
        let is_in_path = at > 0 && matches!(&tokens[at - 1], TokenTree::Punct(mark) if mark.as_char() == ':');
        let is_in_root = is_in_path && (follows(1, "crate") || (1..=depth).all(|up| follows(up, "super")));
        match token {
            TokenTree::Group(group) if is_in_root => {
                let inside: Vec<_> = group.stream().into_iter().map(|token| token.to_string()).collect();
                inside.split(|word| word == ",").filter_map(|path| path.first().cloned()).collect()
            }
            TokenTree::Group(group) => imports(group.stream(), depth + usize::from(is(at.checked_sub(2), "mod"))),
            _ => Vec::from_iter(is_in_root.then(|| token.to_string())),
        }
    });
    found.collect()
}

/// The text of each file of the module at `path`, with its depth.
fn files(path: &Path, depth: usize) -> Vec<(String, usize)> {
    let own = [path.with_extension("rs"), path.join("mod.rs")].into_iter().flat_map(fs::read_to_string);
    let inner = path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path().with_extension(""));
    let inner = inner.filter(|path| !path.ends_with("mod")).flat_map(|path| files(&path, depth + 1));
    own.map(|text| (text, depth)).chain(inner).collect()
}

/// The names that a `use` of the module at `path` brings in.
fn exports(tree: &UseTree, path: &Path) -> Vec<String> {
    match tree {
        UseTree::Path(it) => exports(&it.tree, path),
        UseTree::Group(it) => it.items.iter().flat_map(|tree| exports(tree, path)).collect(),
        UseTree::Name(it) => vec![it.ident.to_string()],
        UseTree::Rename(it) => vec![it.rename.to_string()],
        UseTree::Glob(_) => {
            let text: String = files(path, 1).into_iter().map(|(text, _)| text).collect();
            let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
            let defines = |pair: &&[&str]| ["struct", "enum", "type", "trait", "fn", "const"].contains(&pair[0]);
            words.windows(2).filter(defines).map(|pair| pair[1].into()).collect()
        }
    }
}

/// The imports on and between circles. What `lib.rs` re-exports counts for the module that it comes from.
fn circles(source: &Path) -> Vec<String> {
    let (mut owners, mut edges) = (BTreeMap::new(), BTreeSet::new());
    let root = syn::parse_file(&fs::read_to_string(source.join("lib.rs")).unwrap()).unwrap().items;
    let modules =
        root.iter().filter_map(|item| if let Item::Mod(it) = item { Some(it.ident.to_string()) } else { None });
    for item in &root {
        let Item::Use(syn::ItemUse { tree, .. }) = item else { continue };
        let UseTree::Path(path) = tree else { continue };
        let path = match &*path.tree {
            UseTree::Path(inner) if path.ident == "self" || path.ident == "crate" => inner,
            _ => path,
        };
        let module = path.ident.to_string();
        owners.extend(exports(tree, &source.join(&module)).into_iter().map(|name| (name, module.clone())));
    }
    owners.extend(modules.clone().map(|module| (module.clone(), module)));
    for from in modules {
        let names =
            files(&source.join(&from), 1).into_iter().flat_map(|(text, depth)| imports(text.parse().unwrap(), depth));
        edges.extend(names.filter_map(|name| owners.get(&name)).filter(|&to| *to != from).map(|to| (from.clone(), to)));
    }
    // Peel off the lowest and the highest layers until none is left.
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| before.iter().any(|it| it.1 == from) && before.iter().any(|it| it.0 == **to));
        if edges == before {
            return edges.iter().map(|(from, to)| format!("{from} -> {to}")).collect();
        }
    }
}

#[test]
fn no_crate_has_an_import_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let crates = [
        "generator/core",
        "generator",
        "library",
        "library/capi",
        "library/python",
        "profiler",
        "profiler/roofline",
        "profiler/tuner",
    ];
    let found = crates.map(|folder| (folder, circles(&root.join(folder).join("src")).join(", ")));
    let found: Vec<_> = found.iter().filter(|(_, imports)| !imports.is_empty()).collect();
    assert!(found.is_empty(), "move what is shared to a lower layer: {found:#?}");
}

#[test]
fn a_circle_is_found_through_groups_parents_and_re_exports() {
    let source = tempfile::tempdir().unwrap();
    let write = |name, text| fs::write(source.path().join(name), text).unwrap();
    fs::create_dir(source.path().join("b")).unwrap();
    write("lib.rs", "mod a; mod b; mod c; mod d; pub use self::c::C; pub use a::*;");
    write("a.rs", "use crate::{b::{x, y}, d}; pub struct A;");
    write("b/x.rs", "fn f(_: super::super::C, _: super::a) {}");
    write("c.rs", "/// [`crate::a`]\nmod tests { use super::a; }");
    assert_eq!(circles(source.path()), [""; 0]);
    write("c.rs", "use super::A;");
    assert_eq!(circles(source.path()), ["a -> b", "b -> c", "c -> a"]);
}
