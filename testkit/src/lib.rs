//! The conformance suite that holds every winddown backend to the same promises.
//!
//! Implement [`Backend`], and give it a test target of its own with `harness = false`, whose one
//! line is `winddown_testkit::conformance!(MyBackend);`. Each rule becomes a named test.

mod backend;
mod cases;
#[cfg(test)]
mod faults;
mod link;
mod proxy;
mod reference;
mod runner;
#[cfg(unix)]
pub mod servers;
#[cfg(unix)]
mod soak;

pub use backend::Backend;
pub use proxy::Proxy;
pub use runner::main;

/// Defines the `main` of a test target that runs the whole suite against a [`Backend`].
///
/// The target needs `harness = false`, because the suite starts it again as worker processes.
#[macro_export]
macro_rules! conformance {
    ($backend:ty) => {
        fn main() -> ::std::process::ExitCode {
            $crate::main::<$backend>()
        }

        // Compiled only by the standard harness, which would otherwise pass with no test run.
        #[test]
        fn this_target_needs_harness_false() {
            panic!("set `harness = false` for this test target in Cargo.toml");
        }
    };
}
