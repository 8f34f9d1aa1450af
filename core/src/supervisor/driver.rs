//! The supervisor's thread. It feeds the stop machine with signals, time and the services' progress.
//! It runs none of the application's code and never logs, so nothing can block it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep_until, timeout, timeout_at};

use super::exit::Exit;
use super::flush;
use super::lifecycle::ServiceContext;
use super::service::{Service, Stage, Unstarted};
use super::shared::Shared;
use super::signals;
use crate::error::Result;
use crate::stop::{Event, Phase, ServiceReport, StopCause, StopReport, StopState};

pub(super) enum Mode {
    Manual,
    Signals,
    Exit(Exit),
}

type Services = Vec<Unstarted>;

pub(super) async fn spawn(shared: Arc<Shared>, services: Services, mode: Mode) -> Result<()> {
    let hold = follow_runtime(&shared);
    crate::thread::spawn_async("winddown-stop", move || async move {
        let report = drive(&shared, services, &mode).await;
        // Before an exit it is printed, and need not be said twice.
        let (text, printed) = (report.clone(), matches!(mode, Mode::Exit(_)));
        shared.log.emit(move || match text.is_clean() {
            true if printed => tracing::debug!("{text}"),
            true => tracing::info!("{text}"),
            false => tracing::error!("{text}"),
        });
        if let Mode::Exit(exit) = mode {
            exit.by_deadline(&shared, report);
        }
        // The caller may end the process as soon as it has the report.
        drop(timeout(shared.stop.policy().reserve() / 4, shared.log.flushed()).await);
        shared.report.send_replace(Some(report));
        drop(hold);
    })
    .await
}

/// Makes dropping the application's runtime cancel the work, and then wait until the result is
/// dropped. Otherwise a `main` that returned early would end the process with jobs still held.
fn follow_runtime(shared: &Shared) -> impl Send + use<> {
    struct CancelOnDrop(StopState);
    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            self.0.handle(Event::Cancel(StopCause::RuntimeDropped));
        }
    }
    let guard = CancelOnDrop(shared.stop.clone());
    shared.application.spawn(async move {
        guard.0.reached(Phase::Stopped).await;
        drop(guard);
    });
    // A runtime drops its tasks first, and then waits for its blocking calls.
    let (hold, held) = std::sync::mpsc::channel::<Infallible>();
    shared.application.spawn_blocking(move || held.recv());
    hold
}

async fn drive(shared: &Arc<Shared>, services: Services, mode: &Mode) -> StopReport {
    let (stop, mut begun, mut reports) = (&shared.stop, Vec::new(), Vec::new());
    let (listen, exits) = (!matches!(mode, Mode::Manual), matches!(mode, Mode::Exit(_)));
    let listed: Vec<_> = services.iter().map(|s| (s.name.clone(), Arc::clone(&s.terms))).collect();
    let mut flushed = (!exits).then(Vec::new);
    if listen && let Err(error) = signals::forward_to(stop) {
        let (name, error) = ("signals".to_owned(), Some(error.to_string()));
        stop.handle(Event::Stop(StopCause::ServiceFailed(name.clone())));
        reports.push(ServiceReport { name, error, failed: true, overran: false });
    }
    tokio::select! {
        biased;
        () = keep_time(shared) => {}
        never = shared.probe_runtime() => match never {},
        () = async {
            start(shared, services, &mut begun).await;
            drain(stop, &begun).await;
            close(stop, &mut begun).await;
            if exits {
                flushed = Some(flush::all(stop).await);
            }
            stop.handle(Event::Closed);
        } => {}
    }
    // No one is left to hear a probe that is still waiting.
    shared.signs.lock().probed_at = None;
    let health = shared.health();
    for (place, (name, terms)) in listed.into_iter().enumerate() {
        let mut report = begun.get(place).map(|service| service.report(&health));
        if let Some(fault) = (terms.fault)() {
            let unstarted = ServiceReport { name, error: None, failed: true, overran: false };
            let report = report.get_or_insert(unstarted);
            report.failed = true;
            report.error.get_or_insert(fault);
        }
        reports.extend(report);
    }
    let jobs = shared.jobs.lock().values().cloned().collect();
    let unflushed = flushed.unwrap_or_else(flush::out_of_time).into();
    StopReport { machine: stop.machine(), jobs, services: reports.into(), unflushed }
}

/// Ends each phase at its limit, and returns once stopped.
async fn keep_time(shared: &Shared) {
    let mut told = None;
    loop {
        let machine = shared.stop.machine();
        let (phase, deadline) = (machine.phase(), machine.next_deadline());
        if phase == Phase::Stopped {
            return;
        }
        let (cause, is_new) = (machine.cause().cloned(), told.replace(phase) != Some(phase));
        let left = machine.known_end().map(|at| at.saturating_duration_since(Instant::now()));
        shared.log.emit(move || match (cause, left) {
            (_, Some(left)) if !is_new => tracing::info!(?left, "the end is known"),
            (Some(cause), _) => tracing::info!(%phase, %cause, "stopping"),
            (None, _) => tracing::debug!(%phase, "supervising"),
        });
        let passed = shared.stop.changed(&machine);
        match deadline {
            Some(deadline) => drop(timeout_at(deadline.into(), passed).await),
            None => passed.await,
        }
        shared.stop.handle(Event::Tick);
    }
}

async fn start(shared: &Arc<Shared>, services: Services, begun: &mut Vec<Service>) {
    let mut services = services.into_iter();
    while shared.stop.phase() == Phase::Starting {
        let Some(service) = services.next() else { break };
        let service = Service::spawn(service, ServiceContext(Arc::clone(shared)));
        tokio::select! {
            () = service.reached(Stage::Started) => {}
            () = shared.stop.reached(Phase::Draining) => {}
        }
        begun.push(service);
    }
    // Dropping a service that never started runs the application's code.
    shared.application.spawn(async move { drop(services) });
    shared.stop.handle(Event::Ready);
}

async fn drain(stop: &StopState, services: &[Service]) {
    stop.reached(Phase::Draining).await;
    let drained = async {
        for service in services {
            service.reached(Stage::Drained).await;
        }
    };
    tokio::select! {
        () = drained => stop.handle(Event::Drained),
        () = stop.reached(Phase::Closing) => {}
    }
}

async fn close(stop: &StopState, services: &mut [Service]) {
    let deadline = stop.latest_entry(Phase::Stopped).unwrap_or_else(Instant::now);
    for (waiting, service) in services.iter_mut().enumerate().rev() {
        service.allow_close();
        // One service that hangs must not keep the earlier ones from closing.
        let left = deadline.saturating_duration_since(Instant::now());
        let kept_back: Duration = stop.policy().close.mul_f64(waiting.min(10) as f64 / 10.0);
        tokio::select! {
            biased;
            () = service.reached(Stage::Closed) => {}
            () = sleep_until((deadline - kept_back.min(left / 2)).into()) => service.overran = true,
        }
    }
    for service in services {
        service.reached(Stage::Closed).await;
    }
}
