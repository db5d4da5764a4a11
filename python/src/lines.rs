//! Lines of Python, as the places of reports.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use muslin::transport::Site;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rustc_hash::FxHashMap;

/// By the address of a file's name, which the value keeps alive, and the line.
type Sites = FxHashMap<(usize, u32), (Py<PyAny>, Site)>;

thread_local!(static SITES: RefCell<Sites> = RefCell::default());

/// Forgets the names of files: a notebook's cell gets a new one whenever it is run.
pub(crate) fn forget() {
    SITES.take();
}

/// Reports need `'static` names, so each distinct name and line is leaked once.
pub(crate) fn interned(name: String, line: u32) -> &'static (String, u32) {
    static KNOWN: Mutex<BTreeSet<&(String, u32)>> = Mutex::new(BTreeSet::new());
    let (mut known, new) = (
        KNOWN.lock().unwrap_or_else(PoisonError::into_inner),
        (name, line),
    );
    let kept = known
        .get(&new)
        .copied()
        .unwrap_or_else(|| Box::leak(Box::new(new)));
    known.insert(kept);
    kept
}

pub(crate) fn site(file: &Bound<PyAny>, line: u32) -> PyResult<Site> {
    let key = (file.as_ptr().addr(), line);
    if let Some(site) = SITES.with_borrow(|sites| sites.get(&key).map(|(_, site)| *site)) {
        return Ok(site);
    }
    let name = (file.py().import("muslin._places")?).call_method1("name_of", (file,))?;
    let site = Site::in_script(interned(name.extract()?, line));
    SITES.with_borrow_mut(|sites| sites.insert(key, (file.clone().unbind(), site)));
    Ok(site)
}

/// The line that is being run.
pub(crate) fn current() -> Option<Site> {
    static GET_FRAME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let find = |py: Python| {
        let frame = GET_FRAME.import(py, "sys", "_getframe")?.call0()?;
        let file = frame
            .getattr(intern!(py, "f_code"))?
            .getattr(intern!(py, "co_filename"))?;
        site(&file, frame.getattr(intern!(py, "f_lineno"))?.extract()?)
    };
    Python::attach(find).ok()
}
