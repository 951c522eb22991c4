//! The folder that a command's files go in.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::model::failure::Failure;
use crate::model::words::slug;

/// A folder that cannot take the results.
#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("{} is not a new or empty folder, or another command is using it, and results are never overwritten; choose another with --out", .0.display())]
    Taken(PathBuf),
    #[error("cannot make the folder {}: {}", .0.display(), .1)]
    Unwritable(PathBuf, std::io::Error),
}

impl From<FolderError> for Failure {
    fn from(error: FolderError) -> Self {
        match error {
            FolderError::Taken(_) => Self::BadInput(error.into()),
            FolderError::Unwritable(..) => Self::Blocked(error.into()),
        }
    }
}

/// A folder that was new or empty. If it was new and nothing gets written, it is removed again.
#[derive(Debug)]
pub struct RunFolder {
    path: PathBuf,
    /// How many folders were made for it, itself included.
    made: usize,
    /// Locked until the command ends, since a folder stays empty for as long as a command is still reading.
    _claim: File,
}

impl RunFolder {
    /// `out`, or else `reports/NAME-TIME/`.
    pub fn create(out: Option<&Path>, name: &str) -> Result<Self, FolderError> {
        if let Some(path) = out {
            return Self::make(path);
        }
        let name = slug(name, char::is_alphanumeric, 40);
        let stem = format!(
            "{}-{}",
            if name.is_empty() { "run" } else { &name },
            jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S")
        );
        let mut made = Self::make(&Path::new("reports").join(&stem));
        for repeat in 2.. {
            let Err(FolderError::Taken(_)) = made else { break };
            made = Self::make(&Path::new("reports").join(format!("{stem}-{repeat}")));
        }
        made
    }

    fn make(path: &Path) -> Result<Self, FolderError> {
        let unwritable = |error| FolderError::Unwritable(path.to_owned(), error);
        let made = path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).count();
        if made > 0 {
            fs::create_dir_all(path).map_err(unwritable)?;
        }
        let claim = File::open(path).map_err(unwritable)?;
        // On a file system with no locks, only the second test is left.
        let is_claimed = matches!(claim.try_lock(), Err(TryLockError::WouldBlock));
        if is_claimed || !fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()) {
            return Err(FolderError::Taken(path.to_owned()));
        }
        Ok(Self { path: path.to_owned(), made, _claim: claim })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        for folder in self.path.ancestors().take(self.made) {
            // This fails, as it should, once the folder holds anything.
            let _ = fs::remove_dir(folder);
        }
    }
}
