"""All that reads the stored data of earlier formats. Each reader calls its part as it opens the data.

| Module | Brings up to date |
| --- | --- |
| `model_file` | A model's arrays, and a stored config |
| `checkpoint` | The checkpoint's tables, and the pipeline's arrays |
| `padded_ids` | The keys of format 1, in a ledger or a cluster's log |
| `markup` | A label that was learned from the earlier reading of HTML, when it is taken back |
| `envelope` | The repartition topic of format 2 |

The model, the state and the deployments all import this package, so it imports none of them.
"""
