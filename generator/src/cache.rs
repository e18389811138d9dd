//! Compiled code, stored under the hash of everything that determines it.
//!
//! An entry is published by rename and carries a checksum, so builds can share the cache, be killed
//! or fill the disk, and the worst outcome is a miss. An entry's time is that of its last use.

use std::cmp::Reverse;
use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use etcetera::BaseStrategy;
use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::output::write_atomically;

/// The variable that moves the cache.
pub(crate) const VARIABLE: &str = "FALCHION_CACHE";
/// Changes with the layout of an entry.
const FOLDER: &str = "kernels-v2";
/// Room for more than ten thousand kernels.
pub(crate) const LIMIT_BYTES: u64 = 1 << 30;

/// Where the cache may be, best first. A build script can always fall back on its own `OUT_DIR`.
pub(crate) fn roots() -> Vec<PathBuf> {
    let chosen = env::var_os(VARIABLE).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = chosen.or_else(default_root);
    shared.into_iter().chain(env::var_os("OUT_DIR").map(|out| PathBuf::from(out).join("falchion-cache"))).collect()
}

pub(crate) fn default_root() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("falchion"))
}

pub(crate) struct Key([u8; 32]);

impl Key {
    pub(crate) fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        Self(hash.finalize().into())
    }

    fn file_name(&self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Covers the key too, so an entry under the wrong name is a miss.
    fn checksum(&self, body: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.0).chain_update(body).finalize().into()
    }
}

/// One compilation. The code is compressed as it is embedded, so a hit costs no compression.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub(crate) cubin_lzma: Vec<u8>,
    pub(crate) ptx_lzma: Vec<u8>,
    pub(crate) log: String,
}

impl Entry {
    /// The checksum, the cubin and the PTX each after its length, then the log.
    fn encode(&self, key: &Key) -> Vec<u8> {
        let length = |code: &[u8]| (code.len() as u64).to_le_bytes();
        let (cubin, ptx) = (&self.cubin_lzma[..], &self.ptx_lzma[..]);
        let body = [&length(cubin), cubin, &length(ptx), ptx, self.log.as_bytes()].concat();
        [&key.checksum(&body), &body[..]].concat()
    }

    fn decode(bytes: &[u8], key: &Key) -> Option<Self> {
        fn code(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
            let (length, rest) = bytes.split_first_chunk()?;
            rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)
        }
        let (_, body) = bytes.split_first_chunk().filter(|(checksum, body)| **checksum == key.checksum(body))?;
        let (cubin, rest) = code(body)?;
        let (ptx, log) = code(rest)?;
        Some(Self { cubin_lzma: cubin.into(), ptx_lzma: ptx.into(), log: String::from_utf8(log.into()).ok()? })
    }
}

pub(crate) struct Cache {
    folders: Vec<PathBuf>,
}

impl Cache {
    pub(crate) fn open() -> Self {
        Self { folders: roots().into_iter().map(|root| root.join(FOLDER)).collect() }
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Entry> {
        self.folders.iter().map(|folder| folder.join(key.file_name())).find_map(|path| {
            let entry = Entry::decode(&fs::read(&path).ok()?, key)?;
            // An entry that cannot be marked, such as another user's, only leaves sooner.
            let _ = File::options().write(true).open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            Some(entry)
        })
    }

    /// Stores `entry` in the first folder that takes it. The error is that of the best folder.
    pub(crate) fn put(&self, key: &Key, entry: &Entry) -> Result<(), String> {
        let (name, bytes) = (key.file_name(), entry.encode(key));
        let mut refusal = None;
        for folder in &self.folders {
            let Err(error) = write_atomically(&folder.join(&name), &bytes) else { return Ok(()) };
            refusal.get_or_insert(format!("{}: {error}", folder.display()));
        }
        Err(refusal.unwrap_or("this user has no cache folder".into()))
    }

    /// Removes what was used longest ago, until each folder holds `limit_bytes` at most.
    pub(crate) fn trim(&self, limit_bytes: u64) {
        for listing in self.folders.iter().filter_map(|folder| folder.read_dir().ok()) {
            let describe = |file: fs::DirEntry| {
                let metadata = file.metadata().ok()?;
                Some((Reverse(metadata.modified().ok()?), metadata.len(), file.path()))
            };
            let mut kept_bytes = 0;
            for (_, bytes, path) in listing.flatten().filter_map(describe).sorted() {
                kept_bytes += bytes;
                if kept_bytes > limit_bytes {
                    // Another build may have removed it first.
                    let _ = fs::remove_file(path);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn trimming_keeps_what_was_used_last() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folders: vec![folder.path().into()] };
        let keys = ["first", "second", "third"].map(|name| Key::of([name]));
        for (seconds, key) in (1..).zip(&keys) {
            cache.put(key, &Entry::default()).unwrap();
            let file = File::options().write(true).open(folder.path().join(key.file_name())).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1000 * seconds)).unwrap();
        }
        assert!(cache.get(&keys[0]).is_some());
        cache.trim(2 * Entry::default().encode(&keys[0]).len() as u64);
        assert_eq!(keys.map(|key| cache.get(&key).is_some()), [true, false, true]);
    }
}
