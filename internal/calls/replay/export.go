package replay

import (
	"context"
	"fmt"
	"slices"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/proxy"
)

// CaseFormat is the one format in which several calls can be exported at once.
const CaseFormat = "case"

// FormatError is a format that Export does not know.
type FormatError string

func (e FormatError) Error() string {
	return fmt.Sprintf("--export %q: write case, fixture, curl or review", string(e))
}

// Export writes a call as a case for test, a fixture for replay, a curl command, or a bare review.
func Export(ctx context.Context, call *records.Call, format string, target *proxy.Target) ([]byte, error) {
	switch format {
	case CaseFormat:
		return cases.Export(call)
	case "fixture":
		fixture := *call
		fixture.Replay = nil
		fixture.Output = nil
		fixture.Shadow = nil
		return records.Indent(fixture.Line()), nil
	case "review":
		return records.Indent(reviewLine(FromCall("", call).Request)), nil
	case "curl":
		return curlCommand(ctx, call, target), nil
	}
	return nil, FormatError(format)
}

func reviewLine(request Request) []byte { return records.Line(jsondoc.Parse(request.Envelope())) }

func curlCommand(ctx context.Context, call *records.Call, target *proxy.Target) []byte {
	args := []string{"curl", "-sS"}
	if target.Loopback() {
		args = append(args, "-k")
	}
	url := target.Speaks(ctx) + "://" + target.Address() + target.Prefix + call.Path
	args = append(args, "-H", "Content-Type: application/json", "--data-binary", "@-", url)
	command := string(slices.DeleteFunc([]rune(shellquote.Join(args...)), records.IsControl))

	note := ""
	if call.Redacted {
		note = "# " + RedactedNote + "\n"
	}
	// One line of JSON cannot end a quoted here-document, or be expanded in it.
	body := reviewLine(FromCall("", call).Request.DryRun())
	return fmt.Appendf(nil, "%s%s <<'EOF'\n%sEOF\n", note, command, body)
}
