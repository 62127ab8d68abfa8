//! The port that a stage listens on, which passes to the stage that replaces it.
//!
//! A whole file is validated before each edit, and no two of its stages may want one port. So a
//! running stage that has the port which a new one wants is on its way out.
#![cfg_attr(not(feature = "config"), allow(dead_code))]

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use tokio::net::{TcpListener, TcpStream};

use super::Guard;
use crate::Retry;
use crate::extend::RunResource;
use crate::prelude::*;
use crate::stages::delivery::outage::Outage;
use crate::stages::needs_network;
use crate::sync::Mutex;

/// A listening socket. While an edit passes it on, new clients wait in its backlog.
pub(crate) struct Listener {
    pub socket: TcpListener,
    /// Accepted, and not yet given a place.
    pub waiting: Mutex<VecDeque<(TcpStream, SocketAddr)>>,
}

impl Listener {
    fn new(socket: TcpListener) -> Arc<Self> {
        Arc::new(Self { socket, waiting: Mutex::default() })
    }
}

#[derive(Clone, PartialEq)]
struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// Whether both cannot be listened on at once. A check looks up no name.
    fn overlaps(&self, other: &Self) -> bool {
        let ip = |host: &str| match host {
            "localhost" => Some(IpAddr::from(Ipv4Addr::LOCALHOST)),
            _ => host.parse().ok(),
        };
        let covers = |one: &Self, other: &Self| match (ip(&one.host), ip(&other.host)) {
            (Some(one), Some(other)) if one.is_unspecified() => {
                one.is_ipv6() == other.is_ipv6() || (one.is_ipv6() && cfg!(target_os = "linux"))
            }
            (Some(one), Some(other)) => one == other,
            (ip, _) => ip.is_some_and(|ip| ip.is_unspecified()) || one.host == other.host,
        };
        self.port == other.port && self.port != 0 && (covers(self, other) || covers(other, self))
    }

    async fn bind(&self, port: u16) -> io::Result<TcpListener> {
        TcpListener::bind((self.host.trim_matches(['[', ']']), port)).await
    }

    fn refusal(&self, error: impl fmt::Display) -> String {
        format!("cannot listen on {}:{}: {error}", self.host, self.port)
    }
}

/// The ports of a run.
#[derive(Default)]
struct Ports {
    /// Of the stages that are validated and not yet opened.
    wanted: Mutex<Vec<Weak<Address>>>,
    held: Mutex<Vec<(Address, Weak<Listener>)>>,
}

impl RunResource for Ports {}

/// A stage calls each of its methods from the hook of the same name.
#[derive(Default)]
pub(crate) struct Port {
    pub guard: Guard,
    address: Option<Address>,
    claim: Option<Arc<Address>>,
    listener: Option<Arc<Listener>>,
}

impl Port {
    #[cfg(feature = "tcp")]
    pub fn bound(socket: TcpListener) -> Self {
        Self { listener: Some(Listener::new(socket)), ..Self::default() }
    }

    /// Without a `host` it is for this machine alone.
    pub fn at(host: Option<&str>, port: u16, guard: Guard) -> Self {
        let address = Address { host: host.unwrap_or("127.0.0.1").to_owned(), port };
        Self { guard, address: Some(address), ..Self::default() }
    }

    /// Its socket, from `open` until `start`, unless that has yet to be bound.
    #[cfg(feature = "tcp")]
    pub fn listener(&self) -> Option<&Arc<Listener>> {
        self.listener.as_ref()
    }

    pub fn validate(&mut self, cx: &StageContext) -> StageResult {
        needs_network()?;
        let Some(address) = &self.address else { return Ok(()) };
        let ports = cx.resource::<Ports>();
        let mut wanted = ports.wanted.lock();
        self.claim = None;
        wanted.retain(|other| other.strong_count() > 0);
        if wanted.iter().filter_map(Weak::upgrade).any(|other| other.overlaps(address)) {
            let why = "another stage listens there. Give each a `port` of its own";
            return Err(address.refusal(why).into());
        }
        wanted.push(Arc::downgrade(self.claim.insert(Arc::new(address.clone()))));
        Ok(())
    }

    pub async fn open(&mut self, cx: &StageContext) -> StageResult {
        let Some(address) = self.address.clone() else { return Ok(()) };
        self.claim = None;
        let held = cx.resource::<Ports>().held.lock().clone();
        let old = (held.into_iter().filter(|(old, _)| old.overlaps(&address)))
            .find_map(|(old, listener)| Some((old, listener.upgrade()?)));
        let opened = match old {
            Some((old, listener)) if old == address => {
                self.listener = Some(listener);
                Ok(())
            }
            // The old socket is in the way, so only the host can be tried now.
            Some(_) => address.bind(0).await.map(drop),
            None => self.bind(&address, cx).await,
        };
        opened.map_err(|error| address.refusal(error).into())
    }

    /// Gives `None` if the stage is stopped while it waits for its port.
    pub async fn start(&mut self, cx: &StageContext) -> StageResult<Option<Arc<Listener>>> {
        let pause = Duration::from_millis(100);
        let mut outage = Outage::new(cx, None, Retry::attempts(u32::MAX).backoff(pause, pause));
        while let Some(address) = self.address.clone().filter(|_| self.listener.is_none()) {
            match self.bind(&address, cx).await {
                Ok(()) => outage.ended(),
                Err(_) if cx.is_stopping() => return Ok(None),
                Err(error) => {
                    let why = address.refusal(error);
                    tokio::time::sleep(outage.failed(&why).ok_or(why)?).await;
                }
            }
        }
        if let Some(listener) = &self.listener {
            tracing::info!(address = %listener.socket.local_addr()?, "listening");
        }
        Ok(self.listener.take())
    }

    async fn bind(&mut self, address: &Address, cx: &StageContext) -> io::Result<()> {
        let listener = self.listener.insert(Listener::new(address.bind(address.port).await?));
        let ports = cx.resource::<Ports>();
        let mut held = ports.held.lock();
        held.retain(|(_, listener)| listener.strong_count() > 0);
        held.push((address.clone(), Arc::downgrade(listener)));
        Ok(())
    }
}
