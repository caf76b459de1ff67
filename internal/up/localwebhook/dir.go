package localwebhook

// Dir has the webhook's certificate.
func (w Webhook) Dir() string { return w.certDir() }
