package term

import (
	"fmt"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
)

// difference writes a shadowed call without what both webhooks did alike.
func (p *Printer) difference(c *records.Call) {
	p.Line(&c.Summary)
	for _, f := range c.Findings {
		p.Finding(f, indent)
	}
	p.shadowDiff(c.Shadow, c.ID)
}

func (p *Printer) shadowDiff(shadow *records.Shadow, id int) {
	if shadow != nil && len(shadow.Diff) > 0 {
		p.Note("- installed, + local")
		p.briefDiff(shadow.Diff, id)
	}
}

// shadowUpdate writes the comparison of a call that was shown before.
func (p *Printer) shadowUpdate(u *records.Update) {
	if u.Shadow == nil {
		return
	}
	if u.Shadow.Result == records.ShadowSame {
		p.Note(fmt.Sprintf("call %d: %s", u.ID, describeShadow(u.Shadow)))
	}
	p.shadowDiff(u.Shadow, u.ID)
	if p.Verbose {
		p.localAnswer(&records.Call{Summary: records.Summary{Shadow: u.Shadow}}, indent)
	}
}

func (p *Printer) localAnswer(c *records.Call, margin string) {
	if local := c.AsShadowed(); local != nil {
		p.answer(local, margin, "the local webhook's ")
	}
}

func describeShadow(shadow *records.Shadow) string {
	if shadow == nil {
		return ""
	}
	answer := fmt.Sprintf("%s, in %s", shadow.Verdict, milliseconds(shadow.Timing.Webhook))
	text := map[records.ShadowResult]string{
		records.ShadowPending:     "the local webhook has not answered",
		records.ShadowNotCompared: "the answers were not compared",
		records.ShadowSame:        "the local webhook's answer is the same: " + answer,
		records.ShadowDiffers:     "the local webhook's answer differs: " + answer,
	}[shadow.Result]
	if len(shadow.Varying) > 0 {
		text += "; left out as varying: " + words.List(shadow.Varying)
	}
	return text
}
