fn main() -> std::process::ExitCode {
    bnaudit::main()
}
