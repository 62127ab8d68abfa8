use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use teejoin::testing::simulation::{random, simulate};
use tokio::time::sleep;

use crate::service::{Event, Service, Status};

const TENANTS: [&str; 4] = ["fine", "flaky", "hung", "panicking"];

/// Starts the service and sends it ten events for each tenant. Gives those that have arrived.
async fn start() -> (Service, Arc<Mutex<Vec<Event>>>) {
    let arrived = Arc::<Mutex<Vec<Event>>>::default();
    let log = Arc::clone(&arrived);
    let transport = move |event: Event| {
        let log = Arc::clone(&log);
        async move {
            match &*event.tenant {
                "hung" => std::future::pending().await,
                "panicking" => panic!("on purpose"),
                "flaky" if random(0..2) == 0 => return Err("503".to_owned()),
                _ => log.lock().unwrap().push(event),
            }
            Ok(())
        }
        .boxed()
    };
    let service = Service::start(Arc::new(transport)).await.unwrap();
    for number in 0..10 {
        for tenant in TENANTS {
            let event = Event { tenant: tenant.to_owned(), body: number.to_string() };
            service.events.send(event).await.unwrap();
        }
    }
    (service, arrived)
}

fn bodies<'a>(events: impl IntoIterator<Item = &'a Event>, tenant: &str) -> String {
    events.into_iter().filter(|it| it.tenant == tenant).map(|it| &*it.body).collect()
}

#[test]
fn a_hung_and_a_panicking_tenant_hold_up_no_other() {
    simulate(0..50, async || {
        let (service, arrived) = start().await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(bodies(&*arrived.lock().unwrap(), "fine"), "0123456789");
        let hung = service.tenants.address(&"hung".to_owned()).unwrap();
        assert_eq!(hung.ask(Status).await.unwrap(), "at attempt 1");

        let report = service.shut_down(Duration::from_secs(20)).await;
        assert_eq!(bodies(&report.undelivered, "hung"), "0123456789");
        assert_eq!(bodies(report.dead.iter().map(|it| &it.0), "panicking").len(), 10);
        assert!(bodies(&*arrived.lock().unwrap(), "flaky").as_bytes().is_sorted());
    });
}

#[test]
fn the_report_has_each_event_once_wherever_the_deadline_falls() {
    simulate(0..300, async || {
        let (service, arrived) = start().await;
        let report = service.shut_down(Duration::from_millis(random(0..3).pow(5) * 10)).await;
        let mut rest: Vec<_> = report.dead.into_iter().map(|it| it.0).collect();
        rest.extend(report.undelivered);
        assert_eq!(report.delivered + rest.len() as u64, 40);
        rest.extend(arrived.lock().unwrap().drain(..));
        rest.sort();
        rest.dedup();
        assert_eq!(rest.len(), 40);
    });
}
