package policy

// Parse reads a policy in YAML or JSON and returns it in canonical form.
// The error for a bad file is Problems, and holds all that is wrong with it.
func Parse(data []byte) (*Policy, error) {
	p := &Policy{}
	err := readDocument(data, func(v value) {
		v.fields(keys{
			"$schema":       ignore,
			"defaults":      into(&p.Defaults, readDefaults),
			"pools":         into(&p.Pools, readPools),
			"rules":         into(&p.Rules, readRules),
			"approval":      into(&p.Approval, readApproval),
			"xids":          into(&p.Xids, readXidOverrides),
			"notifications": into(&p.Notifications, readNotifications),
		})
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}
