//! Accepting connections, dropping those that stall, and stopping.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use crate::App;

/// Connections beyond those that fill the queues, so that a full server can still say so.
const SPARE: usize = 512;
const MAX_HEAD: usize = 64 << 10;
/// How long a closed connection is drained.
const LINGER: Duration = Duration::from_secs(2);

/// Stops a [`Server`](crate::Server) from any thread.
#[derive(Clone)]
pub struct Stopper(Arc<Semaphore>);

impl Stopper {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }

    /// Closes the socket, and lets the replies under way finish. A second call abandons them.
    pub fn stop(&self) {
        self.0.add_permits(1);
    }

    async fn next_call(&self) {
        let _ = self.0.acquire().await.map(|call| call.forget());
    }

    pub(crate) fn on_signals(&self) -> io::Result<()> {
        #[cfg(unix)]
        let signals = {
            use tokio::signal::unix::{SignalKind, signal};
            [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]
        };
        #[cfg(windows)]
        let signals = [tokio::signal::windows::ctrl_c()?];
        for mut signal in signals {
            let stopper = self.clone();
            tokio::spawn(async move {
                while signal.recv().await.is_some() {
                    stopper.stop();
                }
            });
        }
        Ok(())
    }
}

/// The most connections that are open at once. Others wait to be accepted.
pub fn limit(app: &App) -> usize {
    app.models.iter().len() * usize::from(app.options.max_queue) + SPARE
}

pub async fn serve(listener: std::net::TcpListener, app: Arc<App>, stopper: Stopper) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let (listener, routes, closing) = (TcpListener::from_std(listener)?, crate::routes(&app), watch::Sender::new(()));
    let (room, patience) = (Arc::new(Semaphore::new(limit(&app))), app.options.client_timeout);
    loop {
        tokio::select! {
            accepted = accept(&listener, &room) => match accepted {
                Ok((stream, place)) => drop(tokio::spawn(converse(stream, place, routes.clone(), closing.subscribe(), patience))),
                Err(cause) => {
                    // Such as too many open files, which passes.
                    tracing::warn!("cannot accept a connection: {cause}");
                    sleep(Duration::from_millis(250)).await;
                }
            },
            () = stopper.next_call() => break,
        }
    }
    drop(listener);
    closing.send_replace(());
    if app.models.are_busy() {
        tracing::warn!("finishing the replies under way; a second signal abandons them");
    }
    // A client that reads a byte now and then never times out, so its time is counted from the end of all work.
    let last_chance = async {
        let mut was_busy = true;
        while std::mem::replace(&mut was_busy, app.models.are_busy()) || was_busy {
            sleep(patience).await;
        }
    };
    tokio::select! {
        () = closing.closed() => Ok(()),
        () = last_chance => Ok(()),
        () = stopper.next_call() => Err(io::Error::other("stopped before the replies under way were finished")),
    }
}

async fn accept(listener: &TcpListener, room: &Arc<Semaphore>) -> io::Result<(TcpStream, OwnedSemaphorePermit)> {
    let place = room.clone().acquire_owned().await.map_err(io::Error::other)?;
    Ok((listener.accept().await?.0, place))
}

async fn converse(
    mut stream: TcpStream,
    _place: OwnedSemaphorePermit,
    routes: Router,
    mut closing: watch::Receiver<()>,
    patience: Duration,
) {
    // A token is a small write that must not wait for the next.
    let _ = stream.set_nodelay(true);
    let ended = {
        let mut timed = TimeoutWriter::new(&mut stream);
        timed.set_timeout(Some(patience));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MAX_HEAD);
        let timed = pin!(timed);
        let mut connection = pin!(http.serve_connection(TokioIo::new(timed), TowerToHyperService::new(routes)));
        tokio::select! {
            ended = &mut connection => ended,
            _ = closing.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    drop(closing);
    match ended {
        // Closing with a refused body unread would reset the connection, and the client could lose the refusal.
        Ok(()) => drop(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await),
        Err(cause) => tracing::debug!("a connection ended: {cause}"),
    }
}
