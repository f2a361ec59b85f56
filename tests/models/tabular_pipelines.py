"""Pipelines of scikit-learn, LightGBM and XGBoost, trained on a seeded table and exported as their users do."""

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from onnx import helper
from onnxmltools.convert.common import data_types as onnxmltools_types
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline

FEATURES = 6
COLOURS = ["red", "green", "blue", "grün", ""]
WORDS = ["The", "quick", "FOX", "isn't", "a", "lazy", "dog;", "née", "42", "times,", "and_so", "on!", "Good", "bad"]


class Table:
    """Rows with numbers, categories and text. Those that are `unseen` have categories and words that others lack."""

    def __init__(self, rows, seed, unseen=False):
        random = np.random.default_rng(seed)
        self.numbers = random.standard_normal((rows, FEATURES)).astype(np.float32)
        self.with_gaps = np.where(random.random((rows, FEATURES)) < 0.15, np.float32("nan"), self.numbers)
        self.doubles = random.standard_normal((rows, FEATURES)) / 9 + self.numbers
        self.counts = np.abs(self.numbers * 3).astype(np.int64)
        self.codes = self.counts.astype(np.float32)
        if unseen:
            self.codes[np.isnan(self.with_gaps)] = np.nan
        self.colours = random.choice(COLOURS + ["mauve"] * unseen, (rows, 1)).astype(object)
        words = WORDS + ["Unheard-of"] * unseen
        self.text = np.array([" ".join(random.choice(words, random.integers(1, 12))) for _ in range(rows)], object)
        self.dicts = [{f"f{i}": float(x) for i, x in enumerate(row) if x > -0.5} for row in self.numbers]

        a, b, c = self.numbers.T[:3]
        self.value = (
            a + b * c + (self.colours[:, 0] == "red") + ["FOX" in line for line in self.text] + self.counts[:, 3]
        )
        self.values = np.stack([self.value, a - b, c], 1)
        self.binary = (self.value > 2.5).astype(np.int64)
        self.classes = np.digitize(self.value, [1, 2.5, 4])
        self.names = np.array(["poor", "fair", "good", "best"])[self.classes]
        self.nothing = None

    def columns(self):
        return {
            "numbers": self.with_gaps,
            "colour": self.colours,
            "count": self.counts[:, 3:4],
            "text": self.text[:, None],
        }


def input_type(array, types=data_types):
    kinds = {"float32": "Float", "float64": "Double", "int64": "Int64", "object": "String"}
    return getattr(types, f"{kinds[array.dtype.name]}TensorType")([None, *array.shape[1:]])


def exported(model, inputs, target, **options):
    """A function of a table to train on and one to test on, which gives the ONNX model and a list of feeds."""

    def export(train, test):
        x = getattr(train, inputs)
        model.fit(x, getattr(train, target))
        if isinstance(model, lightgbm.LGBMModel | xgboost.XGBModel):
            is_xgboost = isinstance(model, xgboost.XGBModel)
            convert = onnxmltools.convert_xgboost if is_xgboost else onnxmltools.convert_lightgbm
            proto = convert(model, initial_types=[("x", input_type(x, onnxmltools_types))], **options)
        else:
            proto = convert_sklearn(model, [("x", input_type(x))], **options)
        return proto, [{"x": getattr(test, inputs)}, {"x": getattr(test, inputs)[:1]}]

    return export


def convert_sklearn(model, types, **options):
    proto = skl2onnx.convert_sklearn(model, initial_types=types, target_opset={"": 21, "ai.onnx.ml": 3}, **options)
    # ONNX Runtime would ask for en_US.UTF-8, which not every system has.
    for node in proto.graph.node:
        if node.op_type == "StringNormalizer":
            node.attribute.append(helper.make_attribute("locale", "C.UTF-8"))
    return proto


def from_columns(estimator, target):
    """Each kind of column is an input of its own, and is prepared in its own way."""

    def export(train, test):
        columns = train.columns()
        ends = np.cumsum([0] + [column.shape[1] for column in columns.values()]).tolist()
        steps = compose.make_column_transformer(
            (make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler()), [*range(ends[1])]),
            (preprocessing.OneHotEncoder(handle_unknown="ignore"), [ends[1]]),
            (preprocessing.OneHotEncoder(handle_unknown="ignore"), [ends[2]]),
            (text.TfidfVectorizer(ngram_range=(1, 2)), ends[3]),
            sparse_threshold=0,
        )
        model = make_pipeline(steps, estimator).fit(np.hstack(list(columns.values())), getattr(train, target))
        proto = convert_sklearn(model, [(name, input_type(column)) for name, column in columns.items()])
        return proto, [test.columns(), {name: column[:1] for name, column in test.columns().items()}]

    return export


def from_dicts(estimator, target):
    def export(train, test):
        model = make_pipeline(feature_extraction.DictVectorizer(sparse=False), estimator)
        model.fit(train.dicts, getattr(train, target))
        kind = data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([]))
        return convert_sklearn(model, [("x", kind)]), [{"x": row} for row in test.dicts[:30] if row]

    return export


def imputed(*steps):
    return make_pipeline(impute.SimpleImputer(), *steps)


def logistic():
    return linear_model.LogisticRegression(max_iter=1000)


SEED = {"random_state": 0}
FOREST = {"n_estimators": 20, **SEED}
BOOSTER = {"n_jobs": 1, **FOREST}
UNKNOWN_IS_MINUS_ONE = {"handle_unknown": "use_encoded_value", "unknown_value": -1}

PIPELINES = {
    "logistic_binary": exported(imputed(preprocessing.StandardScaler(), logistic()), "with_gaps", "binary"),
    "logistic_named_classes": exported(make_pipeline(preprocessing.MinMaxScaler(), logistic()), "numbers", "names"),
    "logistic_without_maps": exported(logistic(), "counts", "classes", options={"zipmap": False}),
    "logistic_doubles": exported(logistic(), "doubles", "classes", options={"zipmap": False}),
    "ridge_multi_target": exported(imputed(preprocessing.RobustScaler(), linear_model.Ridge()), "with_gaps", "values"),
    "linear_without_intercepts": exported(linear_model.LinearRegression(fit_intercept=False), "numbers", "values"),
    "polynomial_lasso": exported(
        make_pipeline(preprocessing.PolynomialFeatures(), linear_model.Lasso(0.01)), "numbers", "value"
    ),
    "ridge_classifier": exported(linear_model.RidgeClassifier(), "numbers", "binary"),
    "sgd": exported(linear_model.SGDClassifier(loss="modified_huber", **SEED), "numbers", "classes"),
    "linear_svc": exported(svm.LinearSVC(), "numbers", "names"),
    "normalized_logistic": exported(make_pipeline(preprocessing.Normalizer(), logistic()), "numbers", "names"),
    "svc_binary": exported(svm.SVC(), "numbers", "binary"),
    "svc_votes": exported(svm.SVC(kernel="poly"), "numbers", "names"),
    "svc_probabilities": exported(imputed(svm.SVC(probability=True, **SEED)), "with_gaps", "classes"),
    "svc_binary_probabilities": exported(svm.SVC(kernel="linear", probability=True, **SEED), "numbers", "binary"),
    "svr": exported(make_pipeline(preprocessing.MaxAbsScaler(), svm.SVR()), "numbers", "value"),
    "svr_multi_target": exported(multioutput.MultiOutputRegressor(svm.SVR(kernel="poly")), "numbers", "values"),
    "one_class_svm": exported(svm.OneClassSVM(nu=0.2), "numbers", "nothing"),
    "one_vs_rest": exported(multiclass.OneVsRestClassifier(logistic()), "numbers", "classes"),
    "calibrated": exported(calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2), "numbers", "classes"),
    "discriminant": exported(discriminant_analysis.LinearDiscriminantAnalysis(), "numbers", "names"),
    "gaussian_bayes": exported(naive_bayes.GaussianNB(), "numbers", "classes"),
    "binarized_bayes": exported(
        make_pipeline(preprocessing.Binarizer(), naive_bayes.BernoulliNB()), "numbers", "names"
    ),
    "perceptron_layers": exported(neural_network.MLPClassifier((16,), max_iter=50, **SEED), "numbers", "names"),
    "neighbours": exported(neighbors.KNeighborsClassifier(), "numbers", "classes"),
    "neighbours_by_cdist": exported(neighbors.KNeighborsRegressor(), "numbers", "values", options={"optim": "cdist"}),
    "neighbours_imputer": exported(impute.KNNImputer(), "with_gaps", "nothing"),
    "gaussian_process": exported(gaussian_process.GaussianProcessRegressor(alpha=0.1), "doubles", "value"),
    "components_and_clusters": exported(
        make_pipeline(decomposition.PCA(3), cluster.KMeans(4, **SEED)), "numbers", "nothing"
    ),
    "mixture": exported(mixture.GaussianMixture(3, **SEED), "numbers", "nothing"),
    "selected_bins": exported(
        make_pipeline(feature_selection.SelectKBest(k=3), preprocessing.KBinsDiscretizer(encode="onehot-dense")),
        "numbers",
        "classes",
    ),
    "ordinal_categories": exported(
        make_pipeline(preprocessing.OrdinalEncoder(**UNKNOWN_IS_MINUS_ONE), logistic()), "colours", "binary"
    ),
    "categories_as_floats": exported(
        make_pipeline(preprocessing.OneHotEncoder(handle_unknown="ignore"), logistic()), "codes", "binary"
    ),
    "target_encoder": exported(preprocessing.TargetEncoder(), "colours", "value"),
    "hashed_categories": exported(feature_extraction.FeatureHasher(16, input_type="string"), "colours", "nothing"),
    "word_counts": exported(make_pipeline(text.CountVectorizer(), naive_bayes.MultinomialNB()), "text", "names"),
    "tf_idf": exported(make_pipeline(text.TfidfVectorizer(ngram_range=(1, 2)), logistic()), "text", "binary"),
    "tf_idf_by_separators": exported(
        text.TfidfVectorizer(), "text", "nothing", options={"separators": [" ", "[;,!']"]}
    ),
    "characters": exported(text.CountVectorizer(analyzer="char", lowercase=False), "text", "nothing"),
    "columns_logistic": from_columns(logistic(), "names"),
    "columns_forest": from_columns(ensemble.RandomForestClassifier(**FOREST), "classes"),
    "dicts_logistic": from_dicts(logistic(), "names"),
    "dicts_boosting": from_dicts(ensemble.GradientBoostingRegressor(**FOREST), "value"),
    "decision_tree": exported(tree.DecisionTreeClassifier(**SEED), "with_gaps", "names"),
    "forest_binary": exported(ensemble.RandomForestClassifier(**FOREST), "with_gaps", "binary"),
    "forest_multi_target": exported(ensemble.ExtraTreesRegressor(**FOREST), "numbers", "values"),
    "gradient_boosting": exported(ensemble.GradientBoostingClassifier(**FOREST), "numbers", "classes"),
    "histogram_boosting": exported(ensemble.HistGradientBoostingClassifier(max_iter=20), "with_gaps", "binary"),
    "ada_boost": exported(ensemble.AdaBoostClassifier(**FOREST), "numbers", "classes"),
    "stacking": exported(
        ensemble.StackingClassifier([("a", logistic()), ("b", tree.DecisionTreeClassifier(max_depth=4, **SEED))]),
        "numbers",
        "classes",
    ),
    "isolation_forest": exported(ensemble.IsolationForest(**FOREST), "numbers", "nothing"),
    "lightgbm_binary": exported(lightgbm.LGBMClassifier(verbose=-1, **BOOSTER), "with_gaps", "binary"),
    "lightgbm_named_classes": exported(lightgbm.LGBMClassifier(verbose=-1, **BOOSTER), "with_gaps", "names"),
    "lightgbm_regressor": exported(lightgbm.LGBMRegressor(verbose=-1, **BOOSTER), "with_gaps", "value"),
    "xgboost_binary": exported(xgboost.XGBClassifier(**BOOSTER), "with_gaps", "binary"),
    "xgboost_classes": exported(xgboost.XGBClassifier(**BOOSTER), "with_gaps", "classes"),
    "xgboost_regressor": exported(xgboost.XGBRegressor(**BOOSTER), "with_gaps", "value"),
}
