//! The cache on a real provider, under tokio. The server leaves its address in a file.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::lock::Mutex;
use muslin::{Error, Handle, Job, Libfabric, Memory};
use muslin_cache::{BLOCK, Client, PAGES, Server, compute};

const USAGE: &str =
    "usage: muslin-cache serve PROVIDER FILE | muslin-cache fetch PROVIDER FILE COUNT";
const CACHED_BLOCKS: usize = 256;
const THREADS: usize = 2;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let attach = |provider| anyhow::Ok(Libfabric::new(provider)?.attach()?);
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["serve", provider, file] => runtime.block_on(serve(attach(provider)?, file.as_ref())),
        ["fetch", provider, file, count] => {
            let count = count.parse().context(USAGE)?;
            runtime.block_on(fetch(attach(provider)?, file.into(), count))
        }
        _ => bail!(USAGE),
    }
}

async fn serve(job: Job, file: &Path) -> Result<()> {
    let pool = Memory::new(vec![0; CACHED_BLOCKS * BLOCK]);
    let server = Server::open(&job, &pool)?;
    // Renamed into place, so that no client reads half an address.
    let draft = file.with_extension("new");
    tokio::fs::write(&draft, server.address()?)
        .await
        .with_context(|| format!("cannot write {}", draft.display()))?;
    tokio::fs::rename(&draft, file).await?;
    Ok(server.run().await?)
}

/// Ordinary threads fetch and check `count` blocks each, through one client on this thread.
async fn fetch(job: Job, file: PathBuf, count: u64) -> Result<()> {
    let pool = Memory::new(vec![0; THREADS * BLOCK]);
    let locate = async move || {
        let unreadable = |error| Error::Job(format!("cannot read {}: {error}", file.display()));
        tokio::fs::read(&file).await.map_err(unreadable)
    };
    let (handle, worker) = Handle::new(Rc::new(Mutex::new(Client::new(&job, &pool, locate))));
    let threads = Vec::from_iter((0..THREADS).map(|thread| {
        let (handle, pool) = (handle.clone(), pool.clone());
        tokio::task::spawn_blocking(move || {
            let pages = std::array::from_fn(|page| (thread * PAGES + page) as u32);
            let mut block = vec![0; BLOCK];
            for key in (0..count).map(|index| (index * THREADS as u64 + thread as u64) % 1000) {
                let fetched = handle.submit(move |client| async move {
                    client.lock().await.fetch(key, pages).await
                });
                fetched.wait()?;
                pool.read(thread * BLOCK, &mut block)?;
                ensure!(block == compute(key), "block {key} is wrong");
            }
            Ok(())
        })
    }));
    drop(handle);
    worker.await;
    for thread in threads {
        thread.await??;
    }
    println!("fetched {} blocks", count * THREADS as u64);
    Ok(())
}
