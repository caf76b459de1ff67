package findings

// Code names a kind of problem. Codes are stable, and each has an entry in
// docs/findings.md.
type Code string

// The codes.
const (
	AKSSelectorFight            Code = "aks-selector-fight"
	AnswerAltered               Code = "answer-altered"
	APIServerProxyEnv           Code = "apiserver-proxy-env"
	BackendNotReady             Code = "backend-not-ready"
	CACertMismatch              Code = "ca-cert-mismatch"
	CABundleNotInjected         Code = "cabundle-not-injected"
	CABundlePlaceholder         Code = "cabundle-placeholder"
	CertExpired                 Code = "cert-expired"
	CertLegacyFormat            Code = "cert-legacy-format"
	CertWrongName               Code = "cert-wrong-name"
	ConfigInvalidV1             Code = "config-invalid-v1"
	ConfigNameCollision         Code = "config-name-collision"
	ConversionBadResponse       Code = "conversion-bad-response"
	ConversionDownBlocksCleanup Code = "conversion-down-blocks-cleanup"
	ConversionFailsOnOneObject  Code = "conversion-fails-on-one-object"
	ConversionLossy             Code = "conversion-lossy"
	ConversionSSANoMetadata     Code = "conversion-ssa-no-metadata"
	ConversionStrategyWrong     Code = "conversion-strategy-wrong"
	DeniedNoReason              Code = "denied-no-reason"
	DropsUnknownFields          Code = "drops-unknown-fields"
	DryRunRejected              Code = "dry-run-rejected"
	EmptyNameOrNamespace        Code = "empty-name-or-namespace"
	FinalizerRemovalDenied      Code = "finalizer-removal-denied"
	Forbidden                   Code = "forbidden"
	GitOpsResetsCABundle        Code = "gitops-resets-cabundle"
	HandlerPanic                Code = "handler-panic"
	HTTP2Only                   Code = "http2-only"
	HTTPErrorNotReview          Code = "http-error-not-review"
	HTTPToHTTPS                 Code = "http-to-https"
	IgnoreHidesFailure          Code = "ignore-hides-failure"
	ImmutableOnUpdate           Code = "immutable-on-update"
	InjectedViolatesPolicy      Code = "injected-violates-policy"
	InterceptsControlPlane      Code = "intercepts-control-plane"
	LocalNoCert                 Code = "local-no-cert"
	MatchConditionError         Code = "matchcondition-error"
	MatchPolicyWrongVersion     Code = "matchpolicy-wrong-version"
	MissingTypeMeta             Code = "missing-typemeta"
	MutationOrder               Code = "mutation-order"
	NeedsWorkload               Code = "needs-workload"
	NilObjectOnDelete           Code = "nil-object-on-delete"
	NotChecked                  Code = "not-checked"
	NotIdempotent               Code = "not-idempotent"
	OverlayAddressNotAllowed    Code = "overlay-address-not-allowed"
	PatchBadEncoding            Code = "patch-bad-encoding"
	PatchDiscardedByServer      Code = "patch-discarded-by-server"
	PatchDoesNotApply           Code = "patch-does-not-apply"
	PatchFieldsInvalid          Code = "patch-fields-invalid"
	PatchInvalidResult          Code = "patch-invalid-result"
	PatchMissingParent          Code = "patch-missing-parent"
	PatchReplacesMap            Code = "patch-replaces-map"
	PatchUnescapedKey           Code = "patch-unescaped-key"
	ProbeFailed                 Code = "probe-failed"
	ProcessDied                 Code = "process-died"
	RuleMatchesNothing          Code = "rule-matches-nothing"
	RunsOverlap                 Code = "runs-overlap"
	SelectorMismatch            Code = "selector-mismatch"
	SelfDeadlock                Code = "self-deadlock"
	ServiceSelectsWrongPods     Code = "service-selects-wrong-pods"
	ShadowDiffers               Code = "shadow-differs"
	ShutdownRace                Code = "shutdown-race"
	SlowHandler                 Code = "slow-handler"
	StaleConfig                 Code = "stale-config"
	StoredVersionRemoved        Code = "stored-version-removed"
	StrictDecodeUnknownField    Code = "strict-decode-unknown-field"
	SubresourceNotMatched       Code = "subresource-not-matched"
	UIDMismatch                 Code = "uid-mismatch"
	UnreachableTimeout          Code = "unreachable-timeout"
	URLHostUnresolvable         Code = "url-host-unresolvable"
	WarningDropped              Code = "warning-dropped"
	WebhookPodCrashing          Code = "webhook-pod-crashing"
	WrongPath404                Code = "wrong-path-404"
	WrongPort                   Code = "wrong-port"
	WrongServiceRef             Code = "wrong-service-ref"
)

// Codes lists every code.
func Codes() []Code {
	return []Code{
		AKSSelectorFight, AnswerAltered, APIServerProxyEnv, BackendNotReady, CACertMismatch, CABundleNotInjected,
		CABundlePlaceholder, CertExpired, CertLegacyFormat, CertWrongName, ConfigInvalidV1, ConfigNameCollision,
		ConversionBadResponse, ConversionDownBlocksCleanup, ConversionFailsOnOneObject, ConversionLossy,
		ConversionSSANoMetadata, ConversionStrategyWrong, DeniedNoReason, DropsUnknownFields, DryRunRejected,
		EmptyNameOrNamespace, FinalizerRemovalDenied, Forbidden, GitOpsResetsCABundle, HandlerPanic, HTTP2Only,
		HTTPErrorNotReview, HTTPToHTTPS, IgnoreHidesFailure, ImmutableOnUpdate, InjectedViolatesPolicy,
		InterceptsControlPlane, LocalNoCert, MatchConditionError, MatchPolicyWrongVersion, MissingTypeMeta,
		MutationOrder, NeedsWorkload, NilObjectOnDelete, NotChecked, NotIdempotent, OverlayAddressNotAllowed,
		PatchBadEncoding, PatchDiscardedByServer, PatchDoesNotApply, PatchFieldsInvalid, PatchInvalidResult,
		PatchMissingParent, PatchReplacesMap, PatchUnescapedKey, ProbeFailed, ProcessDied, RuleMatchesNothing,
		RunsOverlap, SelectorMismatch, SelfDeadlock, ServiceSelectsWrongPods, ShadowDiffers, ShutdownRace,
		SlowHandler, StaleConfig, StoredVersionRemoved, StrictDecodeUnknownField, SubresourceNotMatched, UIDMismatch,
		UnreachableTimeout, URLHostUnresolvable, WarningDropped, WebhookPodCrashing, WrongPath404, WrongPort,
		WrongServiceRef,
	}
}
