"""The inputs and classes of Sophon (arXiv:2405.12972; github.com/jet-universe/sophon, MIT)."""

from skjet.physics import P4
from skjet.physics.features import FEATURE_SETS, PUBLISHED_SCALING
from skjet.preprocessing import JetConstituentFeaturizer

_TWO_PRONGS = "bb cc ss qq bc cs bq cq sq gg ee mm tauhtaue tauhtaum tauhtauh"
_MORE_PRONGS = """
    bbbb bbcc bbss bbqq bbgg bbee bbmm bbtauhtaue bbtauhtaum bbtauhtauh bbb bbc bbs bbq bbg bbe bbm
    cccc ccss ccqq ccgg ccee ccmm cctauhtaue cctauhtaum cctauhtauh ccb ccc ccs ccq ccg cce ccm
    ssss ssqq ssgg ssee ssmm sstauhtaue sstauhtaum sstauhtauh ssb ssc sss ssq ssg sse ssm
    qqqq qqgg qqee qqmm qqtauhtaue qqtauhtaum qqtauhtauh qqb qqc qqs qqq qqg qqe qqm
    gggg ggee ggmm ggtauhtaue ggtauhtaum ggtauhtauh ggb ggc ggs ggq ggg gge ggm
    bee cee see qee gee bmm cmm smm qmm gmm
    btauhtaue ctauhtaue stauhtaue qtauhtaue gtauhtaue
    btauhtaum ctauhtaum stauhtaum qtauhtaum gtauhtaum
    btauhtauh ctauhtauh stauhtauh qtauhtauh gtauhtauh
    qqqb qqqc qqqs bbcq ccbs ccbq ccsq sscq qqbc qqbs qqcs bcsq bcs bcq bsq csq
    bcev csev bqev cqev sqev qqev bcmv csmv bqmv cqmv sqmv qqmv
    bctauev cstauev bqtauev cqtauev sqtauev qqtauev
    bctaumv cstaumv bqtaumv cqtaumv sqtaumv qqtaumv
    bctauhv cstauhv bqtauhv cqtauhv sqtauhv qqtauhv
"""
_QCD = """
    bbccss bbccs bbcc bbcss bbcs bbc bbss bbs bb bccss bccs bcc bcss bcs bc bss bs b
    ccss ccs cc css cs c ss s light
"""
#: In the order of Sophon's outputs, and of JetClass-II's ``jet_label``.
SOPHON_CLASSES = tuple(
    f"{prefix}_{name}"
    for prefix, names in (("X", _TWO_PRONGS), ("X_YY", _MORE_PRONGS), ("QCD", _QCD))
    for name in names.split()
)
_TO_500_GEV = "(500 * pt_rel / pt)"  # 500 over the jet's pT


def sophon_featurizer() -> JetConstituentFeaturizer:
    """JetClass's 17 features and the four-momenta, as they would be in a jet of 500 GeV."""
    scaled = {"log_pt": "log(500 * pt_rel)", "log_energy": f"log(E * {_TO_500_GEV})"}
    features = [(f"{n}_scaled", scaled[n]) if n in scaled else n for n in FEATURE_SETS["full"]]
    scaling = {f"{name}_scaled": tuple(PUBLISHED_SCALING[name]) for name in scaled}
    vectors = [f"{name} * {_TO_500_GEV}" for name in P4]
    return JetConstituentFeaturizer(features, 128, scaling | {"*": "published"}, vectors=vectors)
