package doctor

import (
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook/callerror"
)

type explanation struct {
	code         findings.Code
	message, fix string
}

// explanations has the finding for each cause in an error of the API server. A denial is no fault, and has none.
func explanations() map[callerror.Cause]explanation {
	all := map[callerror.Cause]explanation{
		callerror.SideEffects: {
			code:    findings.DryRunRejected,
			message: "it declares side effects, so every dry run fails",
			fix:     "have it skip its side effects on a dry run, and then set sideEffects: NoneOnDryRun",
		},
		callerror.RecoveredPanic: {
			code:    findings.HandlerPanic,
			message: "its handler panicked",
			fix:     "catch the call with whdev up --tap, which shows the trace",
		},
		callerror.DenialWithoutMessage: {
			code:    findings.DeniedNoReason,
			message: "it denies without a message",
			fix:     "set response.status.message",
		},
		callerror.NullObject: {
			code:    findings.NilObjectOnDelete,
			message: "it decodes the object of a DELETE, which is null",
			fix:     "read oldObject on DELETE",
		},
		callerror.PatchMissingParent: {
			code:    findings.PatchMissingParent,
			message: "a mutating webhook patches below a field that the object lacks",
			fix:     "find which one with whdev why -f OBJECT, and add the parent first",
		},
		callerror.AddressNotAllowed: {
			code:    findings.OverlayAddressNotAllowed,
			message: "the control plane has no route to the pod's address",
			fix:     "run the webhook with hostNetwork: true",
		},
		callerror.UnknownHost: {
			code:    findings.URLHostUnresolvable,
			message: "the API server cannot resolve its url",
			fix:     "use clientConfig.service, or a name that the control plane resolves",
		},
		callerror.NoService: {
			code:    findings.WrongServiceRef,
			message: "its Service does not exist",
			fix:     "name the right Service or install it; whdev doctor, with the cluster, tells which",
		},
		callerror.NoServicePort: {
			code:    findings.WrongPort,
			message: "its Service has no such port",
			fix:     "set clientConfig.service.port",
		},
		callerror.NoBackend: {
			code:    findings.BackendNotReady,
			message: "nothing listens behind it",
			fix:     "check that its pods are ready and that targetPort is right",
		},
		callerror.BadCABundle: {
			code:    findings.CABundlePlaceholder,
			message: "its caBundle holds no certificate",
			fix:     "set caBundle to the CA's PEM",
		},
		callerror.LegacyCertificate: {
			code:    findings.CertLegacyFormat,
			message: "its certificate has no SAN, or is signed with SHA-1",
			fix:     "issue it again",
		},
		callerror.WrongCertificateName: {
			code:    findings.CertWrongName,
			message: "its certificate is for another name",
			fix:     "issue it for the name that the API server calls",
		},
		callerror.ExpiredCertificate: {
			code:    findings.CertExpired,
			message: "its certificate has expired",
			fix:     "renew it, and have the server reload it",
		},
		callerror.UnknownAuthority: {
			code:    findings.CACertMismatch,
			message: "its certificate is not signed by its caBundle",
			fix:     "set caBundle to the CA that signed it, or restart its pods",
		},
		callerror.PlainHTTP: {
			code:    findings.HTTPToHTTPS,
			message: "it speaks plain HTTP",
			fix:     "turn TLS on",
		},
		callerror.Proxy: {
			code:    findings.APIServerProxyEnv,
			message: "the API server sends its calls through a proxy",
			fix:     "add .svc to the API server's NO_PROXY",
		},
		callerror.NoAnswer: {
			code:    findings.UnreachableTimeout,
			message: "its calls get no answer in time",
			fix: "if it logs no call, open its targetPort to the control plane in the firewall or " +
				"NetworkPolicy; if it does, it is too slow",
		},
		callerror.NoHandler: {
			code:    findings.WrongPath404,
			message: "its server has no handler at the configured path",
			fix:     "make the path and the server's route agree",
		},
		callerror.WrongTypeMeta: {
			code:    findings.MissingTypeMeta,
			message: "its answer lacks apiVersion and kind",
			fix:     "copy both from the request",
		},
		callerror.WrongUID: {
			code:    findings.UIDMismatch,
			message: "its answer lacks the request's uid",
			fix:     "copy request.uid on every branch",
		},
		callerror.PatchFields: {
			code:    findings.PatchFieldsInvalid,
			message: "its answer has patch or patchType where it may not",
			fix:     "return both or neither, and neither when validating",
		},
		callerror.UndecodablePatch: {
			code:    findings.PatchBadEncoding,
			message: "its patch does not decode",
			fix:     "send a JSON array in standard base64, once",
		},
		callerror.BadConversion: {
			code:    findings.ConversionBadResponse,
			message: "its converted objects are not valid",
			fix:     "see each answer with whdev up --intercept",
		},
		callerror.NoReview: {
			code:    findings.HTTPErrorNotReview,
			message: "it answers with something that is no review",
			fix:     "answer HTTP 200 with a review",
		},
		callerror.ConnectionClosed: {
			code:    findings.HandlerPanic,
			message: "it takes the call and closes the connection, as a panic does",
			fix:     "catch the call with whdev up --tap, which shows the trace",
		},
		callerror.CallFailed: {
			code:    findings.ProbeFailed,
			message: "calling it fails",
			fix:     "see each call with whdev up --tap or --intercept",
		},
	}
	all[callerror.PatchFromValidator] = all[callerror.PatchFields]
	all[callerror.NoResponse] = all[callerror.NoReview]
	return all
}
