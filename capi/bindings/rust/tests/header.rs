//! Holds the crate to opt.h, by translating the header to Rust and comparing the text.

use std::collections::BTreeSet;
use std::fs;

use regex_lite::Regex;

const HEADER: &str = include_str!("../library/include/optstep/opt.h");

fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?s){pattern}")).unwrap()
}

fn matches<'a, const N: usize>(pattern: &str, text: &'a str) -> Vec<[&'a str; N]> {
    let groups = |found: regex_lite::Captures<'a>| {
        std::array::from_fn(|index| found.get(index + 1).map_or("", |group| group.as_str()))
    };
    regex(pattern).captures_iter(text).map(groups).collect()
}

/// Turns `const char *name` into `name: *const c_char`.
fn declaration(c: &str) -> String {
    let [constant, base, stars, name, length] =
        matches(r"^\s*(const )?(\w+) (\**)(\w+)(?:\[(\d+)\])?\s*$", c)[0];
    let mut rust = match base {
        "char" | "void" => format!("c_{base}"),
        "size_t" => "usize".into(),
        "float" => "f32".into(),
        "double" => "f64".into(),
        _ => regex(r"^(?:(u)int|(i)nt)(\d+)_t$").replace(base, "$1$2$3").into(),
    };
    for level in 0..stars.len() {
        let access = if level == 0 && !constant.is_empty() { "const" } else { "mut" };
        rust = format!("*{access} {rust}");
    }
    if !length.is_empty() {
        rust = format!("[{rust}; {length}]");
    }
    format!("{name}: {rust}")
}

/// The name, and what follows it in Rust.
fn function(head: &str, arguments: &str) -> (String, String) {
    let head = declaration(head);
    let (name, result) = head.split_once(": ").unwrap();
    let arguments = arguments.split(',').filter(|&argument| argument != "void");
    let arguments = arguments.map(declaration).collect::<Vec<_>>().join(",");
    (name.into(), format!("({arguments}) -> {result}").replace("-> c_void", ""))
}

fn items_of_header() -> Vec<String> {
    let header = regex(r"/\*.*?\*/").replace_all(HEADER, "");
    let mut items = Vec::new();
    for [head, arguments] in matches(r"\nOPT_API ([^(]+)\((.*?)\);", &header) {
        let (name, signature) = function(head, arguments);
        items.push(format!("pub fn {name}{signature};"));
    }
    for [result, name, arguments] in matches(r"typedef (\w+) \(\*(\w+)\)\((.*?)\);", &header) {
        let (name, signature) = function(&format!("{result} {name}"), arguments);
        items.push(format!("pub type {name} = Option<unsafe extern \"C\" fn{signature}>;"));
    }
    for [fields, name] in matches(r"typedef struct \{(.*?);\s*\} (\w+);", &header) {
        let fields = fields.split(';').map(declaration).collect::<Vec<_>>().join(", pub ");
        items.push(format!("#[repr(C)] pub struct {name} {{ pub {fields} }}"));
    }
    for [name] in matches(r"typedef struct (\w+) \w+;", &header) {
        items.push(format!("#[repr(C)] pub struct {name} {{ _opaque: [u8; 0] }}"));
    }
    for [alias] in matches(r"typedef (\w+ \w+);", &header) {
        items.push(format!("pub type {};", declaration(alias).replace(':', "=")));
    }
    for [alias, values] in matches(r"(?:typedef \w+ (\w+);\s*)?enum \{(.*?)\}", &header) {
        let rust = if alias.is_empty() { "u32" } else { alias };
        for [name, value] in matches(r"(\w+) = ([^,]+)", values) {
            items.push(format!("pub const {name}: {rust} = {value};"));
        }
    }
    for [name, value] in matches(r"#define (OPT_\w+) ([^_\s]\w*)", &header) {
        let (rust, value) = match value {
            "SIZE_MAX" => ("usize", "usize::MAX"),
            "UINT64_MAX" => ("u64", "u64::MAX"),
            _ => ("u32", value),
        };
        items.push(format!("pub const {name}: {rust} = {value};"));
    }
    items
}

fn without_formatting(item: &str) -> String {
    regex(r"\s|r#|,\s*([)}>])").replace_all(item, "$1").into()
}

#[test]
fn sys_declares_exactly_what_the_header_does() {
    let item = r"(#\[repr\(C\)\]\s*pub struct .*?\}|pub (?:fn|type|const) .*?;)";
    let sys = matches(item, include_str!("../src/sys.rs"));
    let sys: BTreeSet<_> = sys.iter().map(|[item]| without_formatting(item)).collect();
    let header = items_of_header();
    let header: BTreeSet<_> = header.iter().map(|item| without_formatting(item)).collect();
    let differences: Vec<_> = header.symmetric_difference(&sys).collect();
    assert!(differences.is_empty(), "in one but not the other: {differences:#?}");
}

#[test]
fn the_safe_layer_uses_every_name_but_the_shorthands() {
    let sources = fs::read_dir("src").unwrap().map(|entry| entry.unwrap().path());
    let safe_layer: String = sources
        .filter(|path| !path.ends_with("sys.rs"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    let names = |text| BTreeSet::from_iter(matches::<1>(r"\b((?:opt|OPT)_\w+)", text).concat());
    let unused = &names(HEADER) - &names(&safe_layer);
    let expected = [
        // Not of the ABI.
        "OPT_API",
        "OPT_OPTION_",
        "OPT_VERSION_MAJOR",
        "OPT_VERSION_MINOR",
        "OPT_VERSION_PATCH",
        // Types that are inferred.
        "opt_callback",
        "opt_layout",
        "opt_owner",
        "opt_parallel_for",
        "opt_option_info",
        "opt_rule_info",
        // Special cases of functions that are used.
        "opt_eval_params",
        "opt_load",
        "opt_save",
    ];
    assert_eq!(unused, expected.into());
}

#[test]
fn the_crate_has_the_version_of_the_library() {
    assert_eq!(optstep::version(), env!("CARGO_PKG_VERSION"));
}
