//! `teejoin studio`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use axum::serve::ListenerExt;
use teejoin::config::{PipelineFile, Registry};
use teejoin_studio::Studio;
use tokio::net::TcpListener;

use crate::arguments::Variables;
use crate::failure::Failure;
use crate::signals::Signals;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file, which need not exist yet. With none, a demo opens
    #[arg(value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    path: Option<PathBuf>,
    #[command(flatten)]
    variables: Variables,
    /// The port to listen on. The default is any that is free
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The address to listen on. Whoever gets the URL can read and write your files
    #[arg(long = "host", value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    address: IpAddr,
    /// A further host name that browsers may reach it by
    #[arg(long = "allow-host", value_name = "NAME")]
    hosts: Vec<String>,
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let Arguments { path, variables, port, address, hosts } = arguments;
    let studio = match path {
        Some(path) => {
            let file = if path.exists() { PipelineFile::read(&path)? } else { PipelineFile::new() };
            Studio::from_file(registry.clone(), &variables.give_to(file), path)
        }
        None => Studio::demo(registry.clone()),
    };
    if let Some(why) = Studio::missing_page() {
        return Err(Failure::failed(why));
    }
    let wanted = SocketAddr::new(address, port.unwrap_or(0));
    let cannot_listen = |error| Failure::failed(format_args!("cannot listen on {wanted}: {error}"));
    let (studio, listener) =
        (studio.map_err(Failure::failed)?, TcpListener::bind(wanted).await.map_err(cannot_listen)?);
    let port = listener.local_addr().map_err(cannot_listen)?.port();
    let own = match address {
        _ if address.is_unspecified() => "localhost".to_owned(),
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    };
    let url = format!("http://{own}:{port}/?token={}", studio.token());
    let router = hosts.into_iter().chain([own]).fold(studio, Studio::allow_host).into_router();
    let mut signals = Signals::new().map_err(Failure::failed)?;
    say(format_args!("the studio is at {url}"));
    // Its messages are small, and must not wait for each other.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::select! {
        served = axum::serve(listener, router).into_future() => served.map_err(Failure::failed),
        () = signals.next() => Ok(()),
    }
}
