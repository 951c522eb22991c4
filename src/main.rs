fn main() -> std::process::ExitCode {
    quotabench::cli::main()
}
