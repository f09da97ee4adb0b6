//! What becomes of a reference to an old version of a symbol. glibc's archives have only the current ones.

/// Names that only old programs use, each with the function that it has become.
const RENAMED: [(&str, &str); 16] = [
    ("__pthread_mutexattr_destroy", "pthread_mutexattr_destroy"),
    ("__pthread_rwlock_destroy", "pthread_rwlock_destroy"),
    ("__pthread_rwlock_tryrdlock", "pthread_rwlock_tryrdlock"),
    ("__pthread_rwlock_trywrlock", "pthread_rwlock_trywrlock"),
    ("__secure_getenv", "secure_getenv"),
    ("cfree", "free"),
    ("llseek", "lseek"),
    ("pow10", "exp10"),
    ("pow10f", "exp10f"),
    ("pow10l", "exp10l"),
    ("pthread_mutex_consistent_np", "pthread_mutex_consistent"),
    ("pthread_mutexattr_getkind_np", "pthread_mutexattr_gettype"),
    ("pthread_mutexattr_getrobust_np", "pthread_mutexattr_getrobust"),
    ("pthread_mutexattr_setkind_np", "pthread_mutexattr_settype"),
    ("pthread_mutexattr_setrobust_np", "pthread_mutexattr_setrobust"),
    ("pthread_yield", "sched_yield"),
];

/// These lost their leading underscores in 2.34.
const RESOLVER: &str = "dn_comp dn_expand dn_skipname res_dnok res_hnok res_mailok res_mkquery res_nmkquery res_nquery \
    res_nquerydomain res_nsearch res_nsend res_ownok res_query res_querydomain res_search res_send";

/// The name in the archives for a reference to `name` at `version`. It keeps its version, and so stays undefined, if the
/// current function takes other arguments.
pub fn current_name(name: &[u8], version: Option<&[u8]>) -> Vec<u8> {
    let (Ok(text), Some(version)) = (str::from_utf8(name), version) else { return name.to_vec() };
    let has_changed = match version {
        b"GLIBC_2.2.5" => text.starts_with("timer_"),
        b"GLIBC_2.3.3" => text.contains("affinity"),
        b"GLIBC_2.25" | b"GLIBC_2.26" | b"GLIBC_2.27" => text.starts_with("totalorder"),
        _ => false,
    };
    if has_changed {
        return [name, b"@", version].concat();
    }
    let renamed = RENAMED.iter().find(|(old, _)| *old == text).map(|(_, new)| *new);
    let bare = text.strip_prefix("__");
    // `-ffast-math` called these until 2.31. They differ only in leaving out the checks of their arguments.
    let finite = || bare?.strip_suffix("_finite");
    renamed
        .or_else(finite)
        .or(bare.filter(|bare| RESOLVER.split_whitespace().any(|it| it == *bare)))
        .unwrap_or(text)
        .into()
}
