fn main() -> std::process::ExitCode {
    shardmill_cli::run(std::env::args_os()).into()
}
