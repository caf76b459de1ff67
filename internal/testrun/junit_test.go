package testrun

import (
	"testing"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/cases"
)

func TestJUnit(t *testing.T) {
	text, err := junitOf([]cases.Result{
		{File: "a.yaml", Status: cases.Updated, Took: 0.01},
		{File: "<b>.yaml", Status: cases.Failed, Took: 1500, Differences: []cases.Difference{
			{Step: 2, Request: "CREATE Pod a", Diff: []jsondoc.Line{{Op: "+", Text: "message: ]]>\x1b[0m"}}},
		}},
	})
	const want = `<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="whdev" tests="2" failures="1" errors="0" time="1.500">
  <testsuite name="whdev" tests="2" failures="1" errors="0" time="1.500">
    <testcase name="a.yaml" classname="whdev" time="0.000"></testcase>
    <testcase name="&lt;b&gt;.yaml" classname="whdev" time="1.500">
      <failure message="step 2, CREATE Pod a, is not as expected">FAIL  &lt;b&gt;.yaml (1.5s)&#xA;` +
		`      step 2, CREATE Pod a&#xA;      + message: ]]&gt;\x1b[0m&#xA;</failure>
    </testcase>
  </testsuite>
</testsuites>
`
	if err != nil || string(text) != want {
		t.Errorf("%v\n%s", err, text)
	}
}
