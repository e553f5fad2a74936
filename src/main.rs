mod allocator;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator::new();

fn main() -> std::process::ExitCode {
    bnaudit::main()
}
