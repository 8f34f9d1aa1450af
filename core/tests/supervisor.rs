//! The supervisor, in a program that has no queue.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use winddown_core::{
    BoxError, Error, Lifecycle, Phase, ServiceContext, StopCause, StopPolicy, StopReport,
    Supervisor, async_trait,
};

const AGES: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Fail(&'static str),
    Panic(&'static str),
    Hang(&'static str),
}

/// The methods that were called, in order.
#[derive(Clone, Default)]
struct Calls(Arc<(Mutex<Vec<String>>, Notify)>);

impl Calls {
    fn supervisor(&self, services: &[(&'static str, Fault)]) -> Supervisor {
        let add = |supervisor: Supervisor, &(name, fault)| {
            supervisor.service(name, Service { name, fault, calls: self.clone() })
        };
        services.iter().fold(patient(), add)
    }

    /// Without the runs, whose order is not fixed.
    fn order(&self) -> String {
        let calls = self.0.0.lock();
        calls.iter().filter(|call| !call.starts_with("run")).cloned().collect::<Vec<_>>().join(", ")
    }

    fn has(&self, call: &str) -> bool {
        self.0.0.lock().iter().any(|made| made == call)
    }

    async fn wait_for(&self, call: &str) {
        while !self.has(call) {
            self.0.1.notified().await;
        }
    }
}

struct Service {
    name: &'static str,
    fault: Fault,
    calls: Calls,
}

impl Service {
    async fn call(&self, method: &'static str) -> Result<(), BoxError> {
        self.calls.0.0.lock().push(format!("{method} {}", self.name));
        self.calls.0.1.notify_one();
        match self.fault {
            Fault::Fail(at) if at == method => Err("it broke".into()),
            Fault::Panic(at) if at == method => std::panic::resume_unwind(Box::new("it broke")),
            Fault::Hang(at) if at == method => pending().await,
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Lifecycle for Service {
    async fn start(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
        self.call("start").await
    }

    async fn run(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
        self.call("run").await?;
        Err(ctx.stopping().await.into())
    }

    async fn close(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
        self.call("close").await
    }
}

fn overran(report: &StopReport) -> Vec<&str> {
    report.services().iter().filter(|service| service.overran()).map(|s| s.name()).collect()
}

/// No limit ends a phase by itself, however slow the machine is.
fn patient() -> Supervisor {
    let policy = StopPolicy::default().with_soft_stop_timeout(AGES).with_hard_stop_timeout(AGES);
    Supervisor::new().stop_policy(policy.with_close_timeout(AGES))
}

fn brief() -> StopPolicy {
    let policy = StopPolicy::default().with_soft_stop_timeout(Duration::from_millis(100));
    policy
        .with_hard_stop_timeout(Duration::from_millis(100))
        .with_close_timeout(Duration::from_secs(4))
}

#[tokio::test]
async fn services_start_in_order_and_close_in_reverse() {
    let calls = Calls::default();
    let services = [("a", Fault::None), ("b", Fault::None), ("c", Fault::None)];
    let handle = calls.supervisor(&services).start().await.unwrap();
    assert_eq!(
        (handle.phase(), calls.order()),
        (Phase::Running, "start a, start b, start c".into())
    );
    let report = handle.stop().await;
    assert!(report.is_clean() && calls.has("run a") && calls.has("run c"), "{report}");
    assert!(calls.order().ends_with("start c, close c, close b, close a"));
}

#[tokio::test]
async fn a_failed_start_closes_only_those_that_had_started() {
    for fault in [Fault::Fail("start"), Fault::Panic("start")] {
        let calls = Calls::default();
        let supervisor = calls.supervisor(&[("a", Fault::None), ("b", fault), ("c", Fault::None)]);
        let error = supervisor.run_until(pending::<()>()).await.unwrap_err();
        assert!(matches!(&error, Error::Start { name, .. } if name == "b"));
        assert!(error.to_string().ends_with("it broke") && !calls.has("run a"));
        assert_eq!(calls.order(), "start a, start b, close a");
    }
}

#[tokio::test]
async fn a_stop_during_start_up_unwinds_at_once() {
    let calls = Calls::default();
    let services = [("a", Fault::None), ("b", Fault::Hang("start")), ("c", Fault::None)];
    let report = calls.supervisor(&services).run_until(calls.wait_for("start b")).await.unwrap();
    assert!(report.is_clean() && !calls.has("run a"), "{report}");
    assert_eq!(calls.order(), "start a, start b, close a");
}

#[tokio::test]
async fn a_start_that_gives_way_is_no_failure_and_is_not_closed() {
    struct Slow(Arc<Notify>);
    #[async_trait]
    impl Lifecycle for Slow {
        async fn start(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
            self.0.notify_one();
            Err(ctx.stopping().await.into())
        }
        async fn close(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
            Err("it never started".into())
        }
    }
    let starting = Arc::new(Notify::new());
    let supervisor = patient().service("slow", Slow(Arc::clone(&starting)));
    let report = supervisor.run_until(starting.notified()).await.unwrap();
    assert!(report.is_clean(), "{report}");
}

#[tokio::test]
async fn a_service_that_fails_stops_the_rest_and_is_still_closed() {
    for fault in [Fault::Fail("run"), Fault::Panic("run")] {
        let calls = Calls::default();
        let supervisor = calls.supervisor(&[("a", Fault::None), ("b", fault)]);
        let report = supervisor.run_until(pending::<()>()).await.unwrap();
        assert_eq!(
            (report.cause(), report.exit_code()),
            (&StopCause::ServiceFailed("b".into()), 1)
        );
        assert!(report.services()[1].error().unwrap().ends_with("it broke"));
        assert!(calls.order().ends_with("close b, close a"));
    }
}

#[tokio::test]
async fn a_service_that_returns_stops_the_rest_cleanly() {
    let supervisor = Calls::default().supervisor(&[("a", Fault::None)]);
    let supervisor = supervisor.task("once", async |_| anyhow::Ok(()));
    let report = supervisor.run_until(pending::<()>()).await.unwrap();
    assert_eq!((report.cause(), report.exit_code()), (&StopCause::ServiceEnded("once".into()), 0));
}

#[tokio::test]
async fn a_run_that_ignores_the_stop_is_dropped_named_and_closed() {
    let calls = Calls::default();
    let supervisor = calls.supervisor(&[("a", Fault::None), ("b", Fault::Hang("run"))]);
    let supervisor = supervisor.stop_policy(brief().with_close_timeout(AGES));
    let report = supervisor.run_until(calls.wait_for("run b")).await.unwrap();
    assert_eq!((overran(&report), report.exit_code()), (vec!["b"], 75));
    assert_eq!(report.time_in(Phase::Cancelling), Duration::from_millis(100));
    assert!(calls.order().ends_with("close b, close a"));
}

#[tokio::test]
async fn a_service_sees_each_phase_and_its_time_left() {
    let (tell, told) = oneshot::channel();
    let supervisor = patient().task("a", async |ctx| {
        tell.send(ctx.clone()).unwrap();
        Err::<(), _>(ctx.cancelled().await)
    });
    let handle = supervisor.start().await.unwrap();
    let ctx = told.await.unwrap();
    assert_eq!((ctx.phase(), ctx.time_left()), (Phase::Running, None));
    drop(handle.stop());
    assert!(ctx.phase() == Phase::Draining && ctx.time_left() > Some(AGES / 2));
    assert!(handle.stop_and_cancel().await.is_clean());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_that_races_with_the_start_closes_what_started() {
    for round in 0..200 {
        let calls = Calls::default();
        let supervisor = calls.supervisor(&[("a", Fault::None), ("b", Fault::None)]);
        let trigger = async {
            for _ in 0..round {
                tokio::task::yield_now().await;
            }
        };
        let report = supervisor.run_until(trigger).await.unwrap();
        let allowed = ["", "start a, close a", "start a, start b, close b, close a"];
        assert!(
            report.is_clean() && allowed.contains(&calls.order().as_str()),
            "{}",
            calls.order()
        );
    }
}

/// `scripts/test` runs these by themselves.
mod timed {
    use std::time::Instant;

    use super::*;

    /// There is no margin but the end of the close timeout, which a stop keeps back for itself.
    #[track_caller]
    fn assert_on_time(began: Instant, policy: StopPolicy) {
        let (took, deadline) = (began.elapsed(), policy.total());
        assert!(took < deadline, "it took {took:?}, with a deadline of {deadline:?}");
    }

    #[tokio::test]
    async fn a_close_that_hangs_or_fails_does_not_keep_others_from_closing() {
        let calls = Calls::default();
        // Five services wait behind the one that hangs, so it leaves them half of the time: seconds each.
        let mut services = Vec::from(["a", "b", "c", "d"].map(|name| (name, Fault::None)));
        services.extend([("e", Fault::Fail("close")), ("f", Fault::Hang("close"))]);
        let policy = StopPolicy::default().with_close_timeout(Duration::from_secs(12));
        let handle = calls.supervisor(&services).stop_policy(policy).start().await.unwrap();
        let began = Instant::now();
        let report = handle.stop().await;
        assert_on_time(began, policy);
        assert_eq!((overran(&report), report.exit_code()), (vec!["f"], 75));
        assert_eq!(report.services()[4].error(), Some("it broke"));
        assert!(calls.order().ends_with("close f, close e, close d, close c, close b, close a"));
    }

    #[test]
    fn the_deadline_holds_while_the_runtime_is_not_running_at_all() {
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (stalled, observer) = (runtime(), runtime());
        let supervisor = Calls::default().supervisor(&[("a", Fault::None)]).stop_policy(brief());
        let handle = stalled.block_on(supervisor.start()).unwrap();
        let began = Instant::now();
        let report = observer.block_on(handle.stop());
        assert_on_time(began, brief());
        assert_eq!(overran(&report), ["a"]);
    }
}
