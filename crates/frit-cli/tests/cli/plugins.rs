//! Plugins in shared libraries, built by the C compiler that Rust links with.

use std::path::Path;

use crate::{Folder, stdout};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

impl Folder {
    fn compile(&self, sources: &[impl AsRef<Path>], library: &str) {
        let mut cc = assert_cmd::Command::new("cc");
        cc.args(["-shared", "-fPIC", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-o", library]);
        cc.arg(format!("-I{ROOT}/crates/frit-plugin/include")).args(sources.iter().map(AsRef::as_ref));
        cc.current_dir(&self.0).assert().success();
    }

    fn with_reference() -> Self {
        let folder = Self::new();
        folder.compile(
            &["reference", "bigram", "olmo"].map(|it| format!("{ROOT}/examples/plugin/{it}.c")),
            "reference.so",
        );
        folder
    }

    #[track_caller]
    fn refuses(&self, arguments: &str, cause: &str) {
        let said = String::from_utf8(self.frit(arguments).assert().code(1).get_output().stderr.clone()).unwrap();
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_plugin_is_loaded_only_if_it_is_named_or_in_the_plugin_folder() {
    let folder = Folder::with_reference();
    std::fs::write(folder.path("notes.bigram"), "wxyz").unwrap();
    folder.refuses("generate bigram:abcd a", "no such file");
    assert_eq!(stdout(&mut folder.frit("--plugin reference.so generate bigram:abcd a")), "bcd\n");
    assert_eq!(stdout(&mut folder.frit("chat notes.bigram x --plugin reference.so --plugin ./reference.so")), "yz\n");
    stdout(&mut folder.frit("bake notes.bigram -o notes.frit --plugin reference.so"));
    assert_eq!(stdout(&mut folder.frit("generate notes.frit w")), "xyz\n");
    assert_eq!(crate::json(&mut folder.frit("inspect notes.frit"))["card"]["architecture"], "bigram");

    let plugins = folder
        .path(if cfg!(target_os = "macos") { "Library/Application Support" } else { "data" })
        .join("frit/plugins");
    let library = |name: &str| plugins.join(name).with_extension(std::env::consts::DLL_EXTENSION);
    std::fs::create_dir_all(&plugins).unwrap();
    std::fs::rename(folder.path("reference.so"), library("reference")).unwrap();
    std::fs::write(plugins.join("notes.txt"), "no library").unwrap();
    assert_eq!(stdout(&mut folder.frit("tokenize bigram:abcd ab --json")), "[97,98]\n");

    std::fs::write(library("broken"), "no library").unwrap();
    folder.refuses("generate bigram:abcd a", "broken");
    assert_eq!(stdout(&mut folder.frit("generate notes.frit w")), "xyz\n");
}

#[test]
fn a_library_that_is_no_plugin_of_this_version_is_a_clear_error() {
    let folder = Folder::new();
    let table = |fields: &str| {
        format!(
            "const frit_plugin_table *frit_plugin(uint32_t own) {{ (void)own; static frit_plugin_table it = {{{fields}}}; return &it; }}"
        )
    };
    let provider = "static void build(frit_blueprint *it, void *name) { it->weight(it, name, \"f32\", NULL, 0, \"abc\", 3); it->entry(it, NULL); }
        static const char *const ids[] = {\"odd\", NULL};
        static const frit_provider odd = {\"odd\", ids, NULL, NULL, NULL, build, \"w\"}, *const all[] = {&odd, NULL};";
    for (source, cause) in [
        (
            table("2, (void *)1"),
            "the plugin odd.so: it has version 2 of the plugin table, but this frit takes version 1",
        ),
        (table("1, NULL"), "it has no provider"),
        ("int other(void) { return 0; }".into(), "does not export 'frit_plugin'"),
        (provider.to_owned() + &table("1, all"), "the provider 'odd': weight 'w': has 3 bytes, but f32[] needs 4"),
    ] {
        std::fs::write(folder.path("odd.c"), format!("#include \"frit_plugin.h\"\n{source}\n")).unwrap();
        folder.compile(&["odd.c"], "odd.so");
        folder.refuses("inspect odd --plugin odd.so", cause);
    }
    folder.refuses("inspect tiny --plugin tiny.gguf", "the plugin tiny.gguf: cannot be loaded: ");
    folder.refuses("inspect tiny --plugin libm.so.6", "the plugin libm.so.6: No such file");
}
