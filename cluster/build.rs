//! Exists so that cargo downloads this crate's build dependency, which holds `protoc`.

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
}
