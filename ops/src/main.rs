fn main() -> std::process::ExitCode {
    ironlease::main()
}
