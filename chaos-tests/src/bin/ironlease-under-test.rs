//! The `ironlease` program again: cargo gives a package's tests only that package's binaries.

fn main() -> std::process::ExitCode {
    ironlease::main()
}
