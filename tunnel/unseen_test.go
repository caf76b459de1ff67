package tunnel

import "testing"

func TestUnseenCallsAreCountedFromTheRelaysTotal(t *testing.T) {
	c := NewClient(nil, Handlers{})
	c.taps.note("/a")
	if c.Unseen().IsExact {
		t.Error("the count is exact before the relay has given its own")
	}
	if err := c.taps.settle([]byte(`{"/a":3,"/b":1}`)); err != nil {
		t.Fatal(err)
	}
	if got := c.Unseen(); got.ByPath["/a"] != 2 || got.ByPath["/b"] != 1 || !got.IsExact {
		t.Errorf("got %+v", got)
	}

	c.taps.restart()
	if err := c.taps.settle([]byte(`{}`)); err != nil || c.Unseen().IsExact {
		t.Errorf("after a restart: %+v, %v", c.Unseen(), err)
	}
}
