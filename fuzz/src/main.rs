//! The libFuzzer target that `scripts/fuzz` runs, in the folder of a reader's corpus.
#![no_main]

use std::sync::LazyLock;

use gpumatrix_fuzz::{READERS, Reader};

static READER: LazyLock<&Reader> = LazyLock::new(|| {
    let folder = std::env::current_dir().expect("a current folder");
    let named = READERS.iter().find(|reader| folder.ends_with(reader.name));
    named.expect("the folder is named after a reader")
});

libfuzzer_sys::fuzz_target!(
    init: std::fs::write("corpus/seed", (READER.seed)()).expect("a corpus folder"),
    |input: &[u8]| { (READER.check)(input); }
);
