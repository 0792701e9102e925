//! What a verbs error or a completion's status means, given how far the route had got.

use libc::{EACCES, EHOSTUNREACH, EINVAL, ENETUNREACH, ENODATA, ENODEV, ENOENT, ENOMEM, EPERM, ETIMEDOUT};

use crate::model::{RdmaResult, RdmaStep};

const LOCAL_PROTECTION: i32 = 4;
const INVALID_REQUEST: i32 = 9;
const REMOTE_ACCESS: i32 = 10;
const REMOTE_OPERATION: i32 = 11;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// No hardware address was found for the other end's GID.
    AddressUnresolved,
    /// Not even the first few bytes were answered.
    NoAnswer,
    Unopenable,
    /// Host memory could not be locked.
    NoLockedMemory,
    NoGpuDirect,
    BadGid,
    BadPartition,
    /// The adapter could not reach GPU memory that it had accepted.
    GpuMemoryBlocked,
    MtuMismatch,
    /// Small writes were answered before and after a large transfer was not.
    LargePacketsLost,
    /// Large packets did arrive, but too many were lost on the way.
    HeavyLoss,
    /// The other end stopped answering.
    WentSilent,
    Other,
}

impl Cause {
    /// `small_writes_went_on` tells that the route's latency was measured after this result. `None` if nothing failed.
    pub fn of(result: &RdmaResult, small_writes_went_on: bool) -> Option<Self> {
        let (failure, on_gpu) = (result.failure.as_ref()?, result.route.gpu.is_some());
        let status = failure.error.code.filter(|_| failure.is_completion());
        Some(match (failure.step, failure.errno(), status) {
            (RdmaStep::Register, ..) if on_gpu => Self::NoGpuDirect,
            (RdmaStep::Register, Some(ENOMEM | EPERM), _) | (RdmaStep::Open, Some(ENOMEM), _) => Self::NoLockedMemory,
            (RdmaStep::Open, Some(ENODEV | ENOENT | EACCES | EPERM), _) => Self::Unopenable,
            // Of what a new queue pair is told, only the partition comes from the user.
            (RdmaStep::Open, Some(EINVAL), _) if failure.error.call == "ibv_modify_qp" => Self::BadPartition,
            (RdmaStep::Connect, Some(ETIMEDOUT | ENETUNREACH | EHOSTUNREACH), _) => Self::AddressUnresolved,
            (RdmaStep::Connect, Some(ENODATA | EINVAL | ENOENT), _) => Self::BadGid,
            (RdmaStep::FirstWrite, ..) if failure.got_no_answer() => Self::NoAnswer,
            _ if failure.got_no_answer() && small_writes_went_on => Self::LargePacketsLost,
            _ if failure.got_no_answer() => Self::WentSilent,
            (.., Some(LOCAL_PROTECTION | REMOTE_ACCESS | REMOTE_OPERATION)) if on_gpu => Self::GpuMemoryBlocked,
            (.., Some(INVALID_REQUEST)) => Self::MtuMismatch,
            _ => Self::Other,
        })
    }

    /// Two ports of networks that are apart by design fail in the same way.
    pub fn may_be_by_design(self) -> bool {
        matches!(self, Self::AddressUnresolved | Self::NoAnswer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Api, GpuIndex, RdmaFailure, VendorError};

    #[test]
    fn each_errno_and_status_has_its_cause() {
        use RdmaStep::*;
        const DONE: &str = RdmaFailure::COMPLETION;
        for (step, call, code, on_gpu, cause) in [
            (Register, "ibv_reg_mr", ENOMEM, false, Cause::NoLockedMemory),
            (Register, "ibv_reg_mr", EPERM, false, Cause::NoLockedMemory),
            (Register, "ibv_reg_mr", libc::EFAULT, true, Cause::NoGpuDirect),
            (Open, "ibv_open_device", EACCES, false, Cause::Unopenable),
            (Open, "ibv_modify_qp", EINVAL, false, Cause::BadPartition),
            (Connect, "ibv_modify_qp", ETIMEDOUT, false, Cause::AddressUnresolved),
            (Connect, "ibv_modify_qp", ENETUNREACH, false, Cause::AddressUnresolved),
            (Connect, "ibv_modify_qp", ENODATA, false, Cause::BadGid),
            (Connect, "ibv_modify_qp", EINVAL, false, Cause::BadGid),
            (FirstWrite, DONE, 12, false, Cause::NoAnswer),
            (Transfer, DONE, 12, false, Cause::WentSilent),
            (Transfer, DONE, 9, false, Cause::MtuMismatch),
            (FirstWrite, DONE, 4, true, Cause::GpuMemoryBlocked),
            (Transfer, DONE, 4, false, Cause::Other),
            (Transfer, DONE, 10, false, Cause::Other),
            // Status 12 and ENOMEM have the same number.
            (Transfer, "ibv_post_send", ENOMEM, false, Cause::Other),
        ] {
            let error = VendorError { api: Api::Verbs, call: call.into(), code: Some(code), ..VendorError::default() };
            let mut result = RdmaResult { failure: Some(RdmaFailure { step, error }), ..RdmaResult::default() };
            result.route.gpu = on_gpu.then_some(GpuIndex(0));
            assert_eq!(Cause::of(&result, false), Some(cause), "{call} {code}");
        }
    }
}
